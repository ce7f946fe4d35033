// The classes of the errors that operations throw.

const { Error, defineProperty } = shared;

function named(kind, name) {
  const hidden = { __proto__: null, value: name, writable: true, configurable: true };
  defineProperty(kind.prototype, "name", hidden);
  return kind;
}

// A default constructor would spread its arguments, with an iterator that a program may replace.
class OperationError extends Error {
  type = this.name;
  data = null;

  constructor(message, options) {
    super(message, options);
  }
}

function subclass(name) {
  const { [name]: kind } = {
    [name]: class extends OperationError {
      constructor(message, options) {
        super(message, options);
      }
    },
  };
  return named(kind, name);
}

provide({
  __proto__: null,
  OperationError: named(OperationError, "Error"),
  StepError: subclass("StepError"),
  TimeoutError: subclass("TimeoutError"),
  Rejected: subclass("Rejected"),
  OutcomeUnknown: subclass("OutcomeUnknown"),
  Cancelled: subclass("Cancelled"),
});
