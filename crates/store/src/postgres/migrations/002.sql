-- The entry that ended a session's last turn, and why it ended.
ALTER TABLE sessions ADD last_turn bigint, ADD last_reason text;

UPDATE sessions s SET (last_turn, last_reason) = (
    SELECT seq, reason FROM (
        SELECT seq, substring(encode(substring(body FOR 160), 'escape')
            FROM '^[{]"seq":[0-9]+,"at":[0-9]+,"turn":[0-9]+,"entry":[{]"turn_ended":[{]"reason":"([a-z]+)"') AS reason
        FROM entries WHERE session = s.number
    ) AS entry
    WHERE reason IS NOT NULL ORDER BY seq DESC LIMIT 1
);

-- Each condition of a list has an index in the order of the list.
DROP INDEX busy_sessions;
CREATE INDEX sessions_by_status ON sessions (status, number);
CREATE INDEX sessions_by_rootness ON sessions ((parent IS NULL), number);
CREATE INDEX sessions_by_reason ON sessions (last_reason, number) WHERE last_reason IS NOT NULL;
CREATE INDEX sessions_by_age ON sessions (created_at, number);

-- What has been counted for a session and for all below it.
CREATE TABLE totals (
    session bigint NOT NULL,
    name bytea NOT NULL,
    amount bigint NOT NULL,
    PRIMARY KEY (session, name)
) WITH (fillfactor = 80);

-- A pattern reads the summaries, since PostgreSQL's JSON refuses some text that ours may hold.
WITH RECURSIVE counted (session, parent, name, amount) AS (
    SELECT number, parent, convert_to(figure[1], 'UTF8'),
        least(replace(figure[2], 'true', '1')::numeric, 1::bigint << 47)
    FROM sessions, regexp_matches(encode(summary, 'escape'),
        '"([a-z_]+_tokens|cost|unpriced)":([1-9][0-9]*|true)', 'g') AS figure
    WHERE parent IS NOT NULL
    UNION ALL
    SELECT number, parent, 'subagents', 1 FROM sessions WHERE parent IS NOT NULL
    UNION ALL
    SELECT s.number, s.parent, name, amount FROM counted JOIN sessions s ON s.id = counted.parent
)
INSERT INTO totals SELECT session, name, sum(amount) FROM counted GROUP BY session, name;

ALTER TYPE change ADD ATTRIBUTE amounts bigint[];

CREATE FUNCTION add_to_totals(c change) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    s record;
BEGIN
    SELECT number, parent INTO s FROM sessions WHERE id = c.id AND status <> 'deleting';
    IF NOT FOUND THEN RETURN 'missing'; END IF;
    WHILE s.number IS NOT NULL LOOP
        INSERT INTO totals AS t SELECT s.number, * FROM unnest(c.label_keys, c.amounts)
        ON CONFLICT (session, name) DO UPDATE SET amount = t.amount + excluded.amount;
        SELECT number, parent INTO s FROM sessions WHERE id = s.parent;
    END LOOP;
    RETURN NULL;
END $$;

ALTER FUNCTION apply_change RENAME TO apply_change_of_format_1;

CREATE FUNCTION apply_change(me caller, c change) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF c.kind = 'count' THEN
        RETURN add_to_totals(c);
    ELSIF c.kind = 'end turn' THEN
        UPDATE sessions SET last_turn = c.head, last_reason = c.status WHERE id = c.id AND status <> 'deleting';
        RETURN CASE WHEN NOT FOUND THEN 'missing' END;
    ELSIF c.kind = 'delete session' THEN
        DELETE FROM totals WHERE session = (SELECT number FROM sessions WHERE id = c.id);
    END IF;
    RETURN apply_change_of_format_1(me, c);
END $$;
