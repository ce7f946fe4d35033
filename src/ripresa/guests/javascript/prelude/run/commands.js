// Collects the commands that the run sends to the host in answer to an event, as JSON text.

const { apply, clipped, failureOf, inspectCaught, limits, run, stringify } = shared;

const NOTE_BYTES = 32; // The host counts this much for each note, beside its text.
const NOTES_ROOM = 1 << 20;

let outbox = "";
let logRoom = limits.log_bytes;
// Once the statuses and phases of one event have used up this room, only the latest are sent.
let notesRoom = NOTES_ROOM;
let latestStatus, latestPhase;

function emit(command) {
  if (!run.ended) outbox += (outbox === "" ? "" : ",") + command;
}

function abandon(key) {
  emit(`["abandon",${stringify(key)}]`);
}

function emitNote(name, text) {
  emit(`["note","${name}",${stringify(text)}]`);
}

function note(name, text) {
  // A change of labels adds to the earlier ones, so the latest could not stand in for them.
  if (notesRoom > 0 || name === "set_labels") {
    notesRoom -= NOTE_BYTES + text.length;
    emitNote(name, text);
  } else if (name === "phase") latestPhase = text;
  else latestStatus = text;
}

function emitLatestNotes() {
  if (latestStatus !== undefined) emitNote("set_status", latestStatus);
  if (latestPhase !== undefined) emitNote("phase", latestPhase);
  latestStatus = latestPhase = undefined;
}

/** The host keeps no more than `log_bytes`, so there is no use in sending more for one event. */
function log(text) {
  if (logRoom <= 0) return;
  const line = clipped(text);
  logRoom -= NOTE_BYTES + line.length;
  emitNote("log", line);
}

function end(command) {
  emitLatestNotes();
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
  if (notesRoom <= 0) emitLatestNotes();
  const commands = `[${outbox}]`;
  outbox = "";
  logRoom = limits.log_bytes;
  notesRoom = NOTES_ROOM;
  return commands;
}

provide({ abandon, emit, end, fail, guarded, log, note, takeCommands });
