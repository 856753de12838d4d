-- The entry that ended a session's last turn, and why it ended.
ALTER TABLE sessions ADD COLUMN last_turn INTEGER;
ALTER TABLE sessions ADD COLUMN last_reason TEXT;

UPDATE sessions SET (last_turn, last_reason) = (
    SELECT position & 0xffffffff, body ->> '$.entry.turn_ended.reason' FROM entries
    WHERE position BETWEEN number << 32 AND (number << 32) + 0xffffffff
        AND substr(body, instr(body, '"entry":'), 22) = '"entry":{"turn_ended":'
    ORDER BY position DESC LIMIT 1
);

-- Each condition of a list has an index in the order of the list.
DROP INDEX busy_sessions;
DROP INDEX sessions_by_parent;
CREATE INDEX sessions_by_status ON sessions (status);
CREATE INDEX sessions_by_parent ON sessions (parent);
CREATE INDEX sessions_by_reason ON sessions (last_reason) WHERE last_reason IS NOT NULL;
CREATE INDEX sessions_by_age ON sessions (created_at);

-- What has been counted for a session and for all below it.
CREATE TABLE totals (
    session INTEGER NOT NULL,
    name TEXT NOT NULL,
    amount INTEGER NOT NULL,
    PRIMARY KEY (session, name)
) STRICT, WITHOUT ROWID;

WITH RECURSIVE counted (session, parent, name, amount) AS (
    SELECT s.number, s.parent, figure.key, min(figure.atom, 1 << 47)
    FROM sessions s, json_tree(iif(json_valid(s.summary), s.summary, '{}')) figure
    WHERE s.parent IS NOT NULL AND figure.atom > 0
        AND (figure.path = '$.usage' OR figure.fullkey IN ('$.cost', '$.unpriced'))
    UNION ALL
    SELECT number, parent, 'subagents', 1 FROM sessions WHERE parent IS NOT NULL
    UNION ALL
    SELECT s.number, s.parent, name, amount FROM counted JOIN sessions s ON s.id = counted.parent
)
INSERT INTO totals SELECT session, name, sum(amount) FROM counted GROUP BY session, name;
