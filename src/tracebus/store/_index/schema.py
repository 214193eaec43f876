"""The index's own tables, and the documented views of them that ``tracebus sql`` reads."""

# Part of the file's name. Raise it whenever a table, or what is put into it, changes.
VERSION = 2

# A step's rowid is its run's key times this, plus its position. So a run's steps need no index.
STEPS_PER_RUN = 2**32

# How sure a cost is. The doubt of a sum is the greatest among its parts.
EXACT, LOWER_BOUND, PARTLY_UNKNOWN = range(3)

TABLES = """
CREATE TABLE IF NOT EXISTS state (generation INTEGER, listing INTEGER, other_folders TEXT);
CREATE TABLE IF NOT EXISTS folders (
    key INTEGER PRIMARY KEY, name BLOB UNIQUE, stamp INTEGER, files INTEGER, is_settled INTEGER
);
CREATE INDEX IF NOT EXISTS unsettled ON folders (key) WHERE NOT is_settled;
CREATE TABLE IF NOT EXISTS run_rows (
    key INTEGER PRIMARY KEY, folder BLOB, leads_out INTEGER, started REAL, run_id TEXT, status TEXT,
    problem TEXT, cause TEXT, replay_of TEXT, agent_version TEXT, llm TEXT, seed INTEGER,
    source TEXT, start_time TEXT, end_time TEXT, duration_ms REAL, step_count INTEGER,
    open_steps INTEGER, truncated INTEGER, input_tokens INTEGER, output_tokens INTEGER,
    cached_tokens INTEGER, cost_usd REAL, cost_doubt INTEGER, has_more INTEGER, models TEXT,
    termination_reason TEXT, tags TEXT, error TEXT, metadata TEXT
);
CREATE INDEX IF NOT EXISTS by_start ON run_rows (started);
CREATE INDEX IF NOT EXISTS by_status ON run_rows (status, leads_out);
CREATE INDEX IF NOT EXISTS leading_out ON run_rows (key) WHERE leads_out;
CREATE TABLE IF NOT EXISTS step_rows (
    key INTEGER PRIMARY KEY, run INTEGER, step_id INTEGER, parent_id INTEGER, phase TEXT,
    name TEXT, status TEXT, source TEXT, timestamp TEXT, duration_ms REAL, snapshot_id TEXT,
    replayed INTEGER, calls_model INTEGER, model TEXT, input_tokens INTEGER, output_tokens INTEGER,
    cached_tokens INTEGER, cost_usd REAL, cost_doubt INTEGER, usage TEXT, error TEXT, input TEXT,
    output TEXT, metadata TEXT
);
CREATE TABLE IF NOT EXISTS label_rows (
    run INTEGER, name TEXT, value, type TEXT, note TEXT, time TEXT, PRIMARY KEY (run, name)
) WITHOUT ROWID;
"""


def _value(field: str) -> str:
    """A large value is not copied into the index, but read from its run when it is asked for."""
    return f"coalesce(s.{field}, large_value(r.folder, s.step_id, '{field}')) AS {field}"


# They read `chosen_runs`, which holds the runs that pass the filters.
VIEWS = f"""
CREATE TEMP VIEW runs AS SELECT
    run_id, status, agent_version, llm, seed, source, start_time, end_time, duration_ms, step_count,
    truncated, termination_reason, error,
    json_extract(error, '$.type') AS error_type,
    json_extract(error, '$.message') AS error_message, tags, metadata, replay_of, input_tokens,
    output_tokens, cached_tokens, cost_usd, cost_doubt = {EXACT} AS cost_is_exact, problem,
    path_of(folder) AS path
FROM chosen_runs;
CREATE TEMP VIEW steps AS SELECT
    r.run_id, step_id, parent_id, phase, name, s.status, s.source, timestamp, s.duration_ms,
    snapshot_id, {_value("input")}, {_value("output")}, {_value("metadata")}, s.error,
    json_extract(s.error, '$.type') AS error_type,
    json_extract(s.error, '$.message') AS error_message, model, usage,
    replayed, s.input_tokens, s.output_tokens, s.cached_tokens, s.cost_usd,
    s.cost_doubt = {EXACT} AS cost_is_exact
FROM step_rows s JOIN chosen_runs r ON r.key = s.run;
CREATE TEMP VIEW labels AS SELECT r.run_id, name, value, type, note, time
FROM label_rows l JOIN chosen_runs r ON r.key = l.run;
"""


def steps_of(run_key: str) -> str:
    """The condition for the rows of ``step_rows s`` that belong to one run."""
    return f"s.key BETWEEN {run_key} * {STEPS_PER_RUN} AND ({run_key} + 1) * {STEPS_PER_RUN} - 1"


TABLES_HELP = """\
runs: run_id, status, agent_version, llm, seed, source, start_time, end_time,
  duration_ms, step_count, truncated, termination_reason, error, error_type,
  error_message, tags, metadata, replay_of, input_tokens, output_tokens,
  cached_tokens, cost_usd, cost_is_exact, problem, path
steps: run_id, step_id, parent_id, phase, name, status, source, timestamp,
  duration_ms, snapshot_id, input, output, metadata, error, error_type,
  error_message, model, usage, replayed, input_tokens, output_tokens,
  cached_tokens, cost_usd, cost_is_exact
labels: run_id, name, value, type, note, time
Times are ISO 8601 text in UTC. input, output, metadata, tags, usage and error
are JSON, for json_extract. A tool call has the phase 'tool'. Tokens and cost
leave out replayed calls."""
