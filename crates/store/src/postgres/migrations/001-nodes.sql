-- A node as it knows itself, which holds even while the others take it for dead.
CREATE TYPE caller AS (id bigint, address bytea, places bytea[]);

-- Shows that a node lives, and returns since when it has reached the database without a break.
CREATE FUNCTION renew(me caller, moment timestamptz) RETURNS timestamptz LANGUAGE sql AS $$
    INSERT INTO nodes AS n VALUES (me.id, me.address, me.places, moment, moment)
    ON CONFLICT (id) DO UPDATE SET seen_at = moment, steady_since = CASE
        WHEN n.seen_at < greatest(moment - interval '3 s', pg_postmaster_start_time()) THEN moment
        ELSE n.steady_since END
    RETURNING steady_since
$$;

-- A node's heartbeat. It returns the others that it has just found dead.
CREATE FUNCTION beat(me caller, is_first boolean) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    steady timestamptz := renew(me, moment);
    silence interval := '5 s';
BEGIN
    UPDATE nodes SET address = me.address, places = me.places
    WHERE id = me.id AND (address, places) IS DISTINCT FROM (me.address, me.places);
    IF is_first THEN
        -- A newcomer can't tell whether the database was in reach, so it judges only long silences.
        steady := pg_postmaster_start_time();
        silence := '15 s';
        DELETE FROM batches WHERE node IN (
            SELECT node FROM batches
            WHERE at < moment - interval '1 day' AND node NOT IN (SELECT id FROM nodes)
            FOR UPDATE SKIP LOCKED);
    END IF;
    -- Silence counts only while this node could itself be heard.
    IF steady <= moment - silence THEN
        RETURN QUERY DELETE FROM nodes WHERE id IN (
            SELECT id FROM nodes WHERE seen_at < moment - silence FOR UPDATE SKIP LOCKED)
        RETURNING id;
    END IF;
END $$;

-- How a sandbox's lease stands for a node: held, free, owned or stranded.
CREATE FUNCTION standing(me caller, box bytea, holder bigint, place bytea, active boolean)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    reaches boolean := place IS NULL OR place = ANY (me.places);
    holder_serves boolean;
BEGIN
    IF holder = me.id THEN RETURN 'held'; END IF;
    SELECT address IS NOT NULL INTO holder_serves FROM nodes WHERE id = holder;
    IF NOT FOUND THEN
        IF reaches THEN RETURN 'free'; END IF;
        PERFORM FROM nodes WHERE id <> me.id AND place = ANY (places);
        RETURN CASE WHEN FOUND THEN 'owned' ELSE 'stranded' END;
    END IF;
    IF active OR NOT reaches OR (holder_serves AND me.address IS NOT NULL) THEN RETURN 'owned'; END IF;
    -- The `||` keeps the planner from walking every running session.
    PERFORM FROM sessions WHERE sandbox = box AND status || '' = 'running' LIMIT 1;
    RETURN CASE WHEN FOUND THEN 'owned' ELSE 'free' END;
END $$;
