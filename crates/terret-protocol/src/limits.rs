//! Every limit of size, count and time, in one place. `docs/limits.md` is generated from [`TABLE`].

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

macro_rules! limits {
    ($($name:ident = $value:expr, $unit:literal, $meaning:literal;)*) => {
        $(#[doc = $meaning] pub const $name: u64 = $value;)*
        /// Each limit's value, unit and meaning.
        pub const TABLE: &[(u64, &str, &str)] = &[$(($name, $unit, $meaning)),*];
    };
}

limits! {
    PROMPT_BYTES = 16 * MIB, "bytes", "A prompt, or the instructions of a profile. A vendor may have a lower limit";
    DOCUMENT_BYTES = 32 * MIB, "bytes", "A request, profile, schema, script or configuration file";
    SKILL_FILES = 2_000, "files", "Files in the skill folders of one profile";
    NESTING = 64, "levels", "Nesting of a request's `metadata` or `schema`";
    ARGUMENT_BYTES = 128 * KIB - 1, "bytes", "One argument or environment value of a CLI, which is Linux's limit";
    IMAGE_NAME_BYTES = 512, "bytes", "The name of a container's image";
    FRAME_BYTES = 64 * MIB, "bytes", "One line or frame of a CLI's output. A longer one is skipped with a note";
    STDERR_NOTES = 200, "lines", "Lines of stderr kept as notes. After that only the tail is kept";
    STDERR_LINE_BYTES = 4 * KIB, "bytes", "The part of one stderr line that is kept";
    STDERR_TAIL_BYTES = 8 * KIB, "bytes", "The tail of stderr that is kept to explain a failure";
    SECRET_MIN_BYTES = 8, "bytes", "The shortest value that is masked as a secret";
    BATCH_TASKS = 100_000, "tasks", "A batch or comparison";
    SERVER_BATCHES = 100, "batches", "Batches that a server remembers. The oldest finished one gives way";
    CHECK_OUTPUT_BYTES = 16 * KIB, "bytes", "The tail of a set-up or verify command's output that is kept";
    DELEGATION_DEPTH = 3, "times", "A task being handed on, from run to child run";
    CHILD_RUNS = 4, "runs", "Children of one run that work at once";
    SESSIONS = 16, "sessions", "Terminal sessions open at once";
    TERMINAL_CELLS = 1000, "cells", "The columns or rows of a terminal";
    RECORDING_BYTES = 64 * MIB, "bytes", "A terminal's output that is recorded. The session goes on past it";
    CONCURRENT_RUNS = 16, "runs", "Runs at once in one process, unless `max_concurrent_runs` says otherwise";
    QUEUED_RUNS = 10_000, "runs", "Runs waiting for their turn in one process";
    QUEUED_MESSAGES = 64, "messages", "Messages waiting for their turn in one conversation";
    IDLE_SECONDS = 30 * 60, "seconds", "Silence that ends a run, unless `idle_timeout` says otherwise";
    APPROVAL_SECONDS = 10 * 60, "seconds", "The wait for an approval, unless `approval_timeout` says otherwise";
    LONGEST_SECONDS = 365 * 24 * 3600, "seconds", "The longest time limit that a request can name";
    POD_START_SECONDS = 10 * 60, "seconds", "The wait for a Pod to start, unless `start_timeout` says otherwise";
    POD_SECONDS = 24 * 3600, "seconds", "The life of a Pod whose run has no time limit";
    BODY_BYTES = 2 * MIB, "bytes", "The body of a request to the server, or one WebSocket message";
    HEAD_BYTES = 64 * KIB, "bytes", "The address and headers of a request to the server";
    ARRIVAL_SECONDS = 30, "seconds", "The server's wait for a request's headers, and then for its body";
    CONNECTIONS = 512, "connections", "Open connections to the server, streams and WebSockets included";
    PAGE_RUNS = 1_000, "runs", "One page of the server's list of runs";
    TICKETS = 256, "tickets", "Unused WebSocket tickets. A further one replaces the oldest";
    TICKET_SECONDS = 30, "seconds", "The life of a WebSocket ticket";
    SHUTDOWN_SECONDS = 10, "seconds", "The server's wait for its runs and clients once it is told to stop";
}
