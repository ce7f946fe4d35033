// Collects the commands that the run sends to the host in answer to an event, as JSON text.

const { apply, clipped, failureOf, inspectCaught, limits, run, stringify } = shared;

let outbox = "";
let logRoom = limits.log_bytes;

function emit(command) {
  if (!run.ended) outbox += (outbox === "" ? "" : ",") + command;
}

function abandon(key) {
  emit(`["abandon",${stringify(key)}]`);
}

function note(name, text) {
  emit(`["note","${name}",${stringify(text)}]`);
}

/** The host keeps no more than `log_bytes`, so there is no use in sending more for one event. */
function log(text) {
  if (logRoom < 0) return;
  const line = clipped(text);
  logRoom -= line.length + 1;
  note("log", line);
}

function end(command) {
  emit(command);
  run.ended = true;
}

function fail(error) {
  end(`["raise",${failureOf(error)}]`);
}

/** Wraps a function that runs as a job, so that an error in it ends the run. */
function guarded(action) {
  return (...args) => {
    try {
      return apply(action, undefined, args);
    } catch (error) {
      return fail(inspectCaught(error));
    }
  };
}

function takeCommands() {
  const commands = `[${outbox}]`;
  outbox = "";
  logRoom = limits.log_bytes;
  return commands;
}

provide({ abandon, emit, end, fail, guarded, log, note, takeCommands });
