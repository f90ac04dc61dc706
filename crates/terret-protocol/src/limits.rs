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
    PROMPT_BYTES = 16 * MIB, "bytes", "A prompt or paste, a profile's instructions, a `SKILL.md`, or an instruction file that Terret passes on";
    DOCUMENT_BYTES = 32 * MIB, "bytes", "A request, profile, schema, script, batch or configuration file, or a CLI's own settings";
    DOCUMENT_VALUES = 1_000_000, "values", "The values in one such file, or in one line of a batch";
    JSON_NESTING = 127, "levels", "Nesting of any JSON. A CLI's deeper line is kept as text, in a note";
    TOML_NESTING = 72, "levels", "Nesting of one TOML heading, or of one key with its value";
    NESTING = 64, "levels", "Nesting of a request's `metadata` or `schema`";
    VALUE_BYTES = MIB, "bytes", "A request's `metadata` or `schema`, as JSON";
    SCHEMA_OBJECTS = 5_000, "objects", "The objects in a `schema`";
    SKILL_FILES = 2_000, "files", "The skills of one profile";
    SKILL_BYTES = 256 * MIB, "bytes", "The files in their folders, or one file that `terret project` edits";
    NAME_BYTES = 512, "bytes", "The name of a model, effort, session, task or image";
    IDENTIFIER_BYTES = 64, "bytes", "The name of a skill or MCP server";
    COMMAND_BYTES = 64 * KIB, "bytes", "A set-up or verify command";
    TYPED_LINE_BYTES = 4094, "bytes", "A line typed to a live run, which is the terminal's limit";
    ARGUMENT_BYTES = 128 * KIB - 1, "bytes", "One argument or environment value of a CLI, which is Linux's limit";
    FRAME_BYTES = 64 * MIB, "bytes", "One line or frame of a CLI's output. A longer one is skipped with a note";
    REPLY_BYTES = 128 * MIB, "bytes", "The text of one reply. A longer one ends the run as `bad_output`";
    RUN_BYTES = 4096 * MIB, "bytes", "The events of one run. More end it as `bad_output`";
    BANNER_LINES = 50, "lines", "Lines that a `plain` CLI may print before its JSON";
    TITLE_CHARACTERS = 120, "characters", "The part of a prompt's first line that is a run's `title`";
    SCHEMA_FAULTS = 5, "faults", "The faults of an answer that are reported";
    FAULT_CHARACTERS = 300, "characters", "The part of each that is kept";
    REFUSAL_BYTES = 4 * KIB, "bytes", "The part of a refusal's field or message that is kept";
    STDERR_NOTES = 200, "lines", "Lines of stderr kept as notes. After that only the tail is kept";
    STDERR_LINE_BYTES = 4 * KIB, "bytes", "The part of one stderr line that is kept";
    STDERR_TAIL_BYTES = 8 * KIB, "bytes", "The tail of stderr that is kept to explain a failure";
    SECRET_MIN_BYTES = 8, "bytes", "The shortest value that is masked as a secret";
    BATCH_TASKS = 100_000, "tasks", "A batch or comparison";
    BATCH_BYTES = 256 * MIB, "bytes", "All its requests, as JSON, each with the defaults that it takes";
    RATE_LIMIT_RETRIES = 3, "times", "Further tries of a batch's task that a rate limit ended";
    SERVER_BATCHES = 100, "batches", "Batches that a server remembers. The oldest finished one gives way";
    CHECK_OUTPUT_BYTES = 16 * KIB, "bytes", "The tail of a set-up or verify command's output that is kept";
    GIT_INDEX_BYTES = 1024 * MIB, "bytes", "The git index of a worktree. A larger one brings no ignored file into the patch";
    DELEGATION_DEPTH = 3, "times", "A task being handed on, from run to child run";
    CHILD_RUNS = 4, "runs", "Children of one run that work at once";
    DELEGATION_CONNECTIONS = 64, "connections", "Open connections to the server by which one run delegates. Further ones wait";
    SESSIONS = 16, "sessions", "Terminal sessions open at once";
    TERMINAL_CELLS = 1000, "cells", "The columns or rows of a terminal";
    RECORDING_BYTES = 64 * MIB, "bytes", "A terminal's output that is recorded. The session goes on past it";
    CONCURRENT_RUNS = 16, "runs", "Runs at once in one process, unless `max_concurrent_runs` says otherwise";
    QUEUED_RUNS = 10_000, "runs", "Runs waiting for their turn in one process, and a batch's `concurrency`";
    QUEUED_MESSAGES = 64, "messages", "Messages waiting for their turn in one conversation";
    IDLE_SECONDS = 30 * 60, "seconds", "Silence that ends a run, unless `idle_timeout` says otherwise";
    APPROVAL_SECONDS = 10 * 60, "seconds", "The wait for an approval, unless `approval_timeout` says otherwise";
    LONGEST_SECONDS = 365 * 24 * 3600, "seconds", "The longest time limit that a request can name";
    LEAST_MEMORY_BYTES = 16 * MIB, "bytes", "The least memory that a container can be given";
    LEAST_PROCESSES = 16, "processes", "The fewest processes that it can be held to";
    MOST_CPUS = 4096, "CPUs", "The most CPUs that it can be given";
    GIT_OPERATION_BYTES = 256 * MIB, "bytes", "The files of a merge or rebase under way that go into a container, or come back";
    POD_START_SECONDS = 10 * 60, "seconds", "The wait for a Pod to start, unless `start_timeout` says otherwise";
    POD_SECONDS = 24 * 3600, "seconds", "The life of a Pod whose run has no time limit";
    BODY_BYTES = 2 * MIB, "bytes", "The body of a request to the server, or one WebSocket message";
    HEAD_BYTES = 64 * KIB, "bytes", "The address and headers of a request to the server";
    HEADERS = 100, "headers", "Their number";
    MCP_MESSAGE_BYTES = 32 * MIB, "bytes", "One MCP message, on stdio or at `/mcp`";
    MCP_WAIT_SECONDS = 3600, "seconds", "One wait of an MCP tool. A longer one is cut to this";
    MODEL_REQUEST_BYTES = 256 * MIB, "bytes", "A CLI's request to the scripted model";
    ARRIVAL_SECONDS = 30, "seconds", "The server's wait for a request's headers, and then for its body";
    CONNECTIONS = 512, "connections", "Open connections to the server, streams and WebSockets included";
    PAGE_RUNS = 1_000, "runs", "One page of the server's list of runs";
    USAGE_DAYS = 3660, "days", "The period for which the server sums usage";
    TICKETS = 256, "tickets", "Unused WebSocket tickets. A further one replaces the oldest";
    TICKET_SECONDS = 30, "seconds", "The life of a WebSocket ticket";
    SHUTDOWN_SECONDS = 10, "seconds", "The server's wait for its runs and clients once it is told to stop";
}
