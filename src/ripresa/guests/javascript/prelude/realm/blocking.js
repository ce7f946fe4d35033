// The built-ins that the blocking style has to watch.

const { apply, unbound } = realm;

const { bind } = Function.prototype;
Function.prototype.bind = {
  bind(_self) {
    return current.style.bound(apply(bind, this, arguments), this, arguments);
  },
}.bind;

provide({ bindTo: unbound(Function.prototype.bind) });
