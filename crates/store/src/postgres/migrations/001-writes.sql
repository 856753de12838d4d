-- One change. Its kind says which of the other fields it uses.
CREATE TYPE change AS (
    kind text, id bytea, item bytea, body bytea, at bigint,
    parent bytea, root bytea, sandbox bytea, title bytea, label_keys bytea[], label_values bytea[],
    head bigint, entries bytea[], consumed bytea[], snapshot bigint, status text, summary bytea,
    state bytea, active boolean, place bytea, fingerprint bytea
);

-- Changes that are stored together or not at all, and the lease that they need, if any.
CREATE TYPE write AS (sandbox bytea, lease bigint, creates boolean, changes change[]);

-- The functions that return text return why they refuse, or null. The caller undoes what they did.

CREATE FUNCTION add_labels(owner bigint, c change) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    added bigint;
BEGIN
    INSERT INTO metadata SELECT owner, * FROM unnest(c.label_keys, c.label_values) ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS added = ROW_COUNT;
    RETURN CASE WHEN added < cardinality(c.label_keys) THEN 'exists' END;
END $$;

CREATE FUNCTION create_session(c change) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    created bigint;
BEGIN
    INSERT INTO sessions (id, parent, root, sandbox, title, status, head, snapshot, summary, created_at, updated_at)
    VALUES (c.id, c.parent, c.root, c.sandbox, c.title, 'idle', 0, 1, '', c.at, c.at)
    ON CONFLICT DO NOTHING RETURNING number INTO created;
    IF NOT FOUND THEN RETURN 'exists'; END IF;
    IF c.parent IS NOT NULL THEN
        -- A subagent that is made while its parent is being deleted would be left behind.
        PERFORM FROM sessions WHERE id = c.parent AND status <> 'deleting' FOR UPDATE;
        IF NOT FOUND THEN RETURN 'missing'; END IF;
    END IF;
    IF c.body IS NOT NULL THEN INSERT INTO settings VALUES (created, c.body); END IF;
    RETURN add_labels(created, c);
END $$;

CREATE FUNCTION change_session(c change) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    s record;
    taken bytea;
BEGIN
    -- With this lock, a delivery and the end of a turn can't miss each other.
    SELECT number, head, status INTO s FROM sessions WHERE id = c.id FOR UPDATE;
    IF NOT FOUND THEN RETURN CASE WHEN c.kind <> 'delete session' THEN 'missing' END; END IF;
    IF s.status = 'deleting' AND c.kind NOT IN ('mark', 'collect', 'delete session') THEN RETURN 'missing'; END IF;
    IF c.kind IN ('append', 'mark') AND c.status IN ('idle', 'waiting') THEN
        PERFORM FROM deliveries WHERE session = s.number LIMIT 1;
        IF FOUND THEN c.status := 'running'; END IF;
    END IF;

    CASE c.kind
    WHEN 'append' THEN
        IF s.head <> c.head THEN RETURN 'stale'; END IF;
        FOREACH taken IN ARRAY c.consumed LOOP
            DELETE FROM inbox WHERE session = s.number AND sha256(id) = sha256(taken);
            IF NOT FOUND THEN RETURN 'stale'; END IF;
        END LOOP;
        INSERT INTO entries SELECT s.number, s.head + nth, body FROM unnest(c.entries) WITH ORDINALITY AS e (body, nth);
        UPDATE sessions SET head = head + cardinality(c.entries), snapshot = coalesce(c.snapshot, snapshot),
            status = c.status, summary = c.summary, updated_at = c.at
        WHERE number = s.number;
    WHEN 'enqueue' THEN
        INSERT INTO inbox (session, id, body) VALUES (s.number, c.item, c.body) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN RETURN 'exists'; END IF;
    WHEN 'deliver' THEN
        INSERT INTO deliveries (session, id, body) VALUES (s.number, c.item, c.body) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN RETURN 'exists'; END IF;
        IF c.status <> s.status OR c.head <> s.head THEN RETURN 'stale'; END IF;
        IF s.status IN ('idle', 'waiting') THEN UPDATE sessions SET status = 'running' WHERE number = s.number; END IF;
    WHEN 'collect' THEN
        DELETE FROM deliveries WHERE session = s.number AND sha256(id) = sha256(c.item);
        IF NOT FOUND THEN RETURN 'stale'; END IF;
    WHEN 'describe' THEN
        UPDATE sessions SET title = c.title WHERE number = s.number;
        DELETE FROM metadata WHERE session = s.number;
        RETURN add_labels(s.number, c);
    WHEN 'configure' THEN
        UPDATE settings SET body = c.body WHERE session = s.number;
        IF NOT FOUND THEN RETURN 'missing'; END IF;
    WHEN 'mark' THEN
        UPDATE sessions SET status = c.status, summary = c.summary WHERE number = s.number;
    WHEN 'delete session' THEN
        DELETE FROM entries WHERE session = s.number;
        DELETE FROM inbox WHERE session = s.number;
        DELETE FROM deliveries WHERE session = s.number;
        DELETE FROM metadata WHERE session = s.number;
        DELETE FROM settings WHERE session = s.number;
        DELETE FROM sessions WHERE number = s.number;
    END CASE;
    RETURN NULL;
END $$;

CREATE FUNCTION claim(me caller, box bytea) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    b record;
    stands text;
BEGIN
    SELECT holder, place, active INTO b FROM sandboxes WHERE id = box FOR UPDATE;
    IF NOT FOUND THEN RETURN 'missing'; END IF;
    -- A statement of its own, so that it sees what the holder stored before it let go of the lock.
    SELECT standing(me, box, b.holder, b.place, b.active) INTO stands;
    IF stands = 'free' THEN UPDATE sandboxes SET holder = me.id, lease = lease + 1 WHERE id = box; END IF;
    RETURN CASE WHEN stands NOT IN ('free', 'held') THEN stands END;
END $$;

CREATE FUNCTION apply_change(me caller, c change) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    CASE c.kind
    WHEN 'append', 'enqueue', 'deliver', 'collect', 'describe', 'configure', 'mark', 'delete session' THEN
        RETURN change_session(c);
    WHEN 'create session' THEN
        RETURN create_session(c);
    WHEN 'claim' THEN
        RETURN claim(me, c.id);
    WHEN 'create sandbox' THEN
        INSERT INTO sandboxes VALUES (c.id, c.state, c.active, c.at, c.place, me.id, 1, c.body) ON CONFLICT DO NOTHING;
        RETURN CASE WHEN NOT FOUND THEN 'exists' END;
    WHEN 'remember' THEN
        INSERT INTO receipts VALUES (c.id, c.fingerprint, c.at, c.body) ON CONFLICT DO NOTHING;
        RETURN CASE WHEN NOT FOUND THEN 'exists' END;
    WHEN 'forget' THEN
        DELETE FROM receipts WHERE sha256(key) = sha256(c.id);
        RETURN NULL;
    WHEN 'forget before' THEN
        -- Every node does this, and none need wait for another.
        DELETE FROM receipts WHERE ctid = ANY (ARRAY(SELECT ctid FROM receipts WHERE at < c.at FOR UPDATE SKIP LOCKED));
        RETURN NULL;
    WHEN 'save sandbox' THEN
        UPDATE sandboxes SET state = c.state, active = c.active, expires_at = c.at, place = c.place, body = c.body
        WHERE id = c.id;
    WHEN 'give up' THEN
        UPDATE sandboxes SET state = c.state, active = c.active, expires_at = c.at, place = c.place, body = c.body,
            holder = 0, lease = lease + 1
        WHERE id = c.id AND standing(me, id, holder, place, active) = 'stranded';
        RETURN CASE WHEN NOT FOUND THEN 'owned' END;
    WHEN 'delete sandbox' THEN
        DELETE FROM sandboxes WHERE id = c.id;
    WHEN 'settle' THEN
        UPDATE receipts SET outcome = c.body WHERE sha256(key) = sha256(c.id);
    END CASE;
    RETURN CASE WHEN NOT FOUND THEN 'missing' END;
END $$;

CREATE FUNCTION apply_write(me caller, w write) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    held bigint;
    c change;
    refusal text;
BEGIN
    IF w.sandbox IS NOT NULL THEN
        -- The lock keeps a claim from coming between this check and the commit.
        SELECT lease INTO held FROM sandboxes WHERE id = w.sandbox FOR UPDATE;
        IF held <> w.lease THEN RETURN 'fenced'; END IF;
        IF held IS NULL AND NOT w.creates THEN RETURN 'missing'; END IF;
    END IF;
    FOREACH c IN ARRAY w.changes LOOP
        refusal := apply_change(me, c);
        EXIT WHEN refusal IS NOT NULL;
    END LOOP;
    RETURN refusal;
END $$;

-- Stores a node's batch of writes, and gives the refusal of each, or null if there was none.
--
-- It commits by itself, so that no lock is ever held while the server waits for a client.
CREATE PROCEDURE store_batch(
    me caller, batch bigint, sandbox_ids bytea[], session_ids bytea[], writes write[], renews boolean,
    INOUT refused text[]
) LANGUAGE plpgsql AS $$
DECLARE
    careful boolean;
    w write;
    refusal text;
BEGIN
    -- Refusals are rare and subtransactions dear, so the first pass has none, and starts over at a refusal.
    FOREACH careful IN ARRAY ARRAY[false, true] LOOP
        -- A batch that comes again is answered as before, and one that comes after its successor does nothing.
        INSERT INTO batches AS b VALUES (me.id, batch, NULL, now())
        ON CONFLICT (node) DO UPDATE SET number = batch, refusals = NULL, at = now() WHERE b.number < batch;
        IF NOT FOUND THEN
            SELECT refusals INTO refused FROM batches WHERE node = me.id;
            COMMIT;
            RETURN;
        END IF;
        -- All nodes lock in this order.
        PERFORM FROM sandboxes WHERE id = ANY (sandbox_ids) ORDER BY id FOR UPDATE;
        PERFORM FROM sessions WHERE id = ANY (session_ids) ORDER BY id FOR UPDATE;

        FOREACH w IN ARRAY writes LOOP
            IF careful THEN
                BEGIN
                    refusal := apply_write(me, w);
                    IF refusal IS NOT NULL THEN RAISE raise_exception; END IF;
                EXCEPTION WHEN raise_exception THEN
                END;
                refused := array_append(refused, refusal);
            ELSE
                refusal := apply_write(me, w);
                EXIT WHEN refusal IS NOT NULL;
            END IF;
        END LOOP;
        EXIT WHEN careful OR refusal IS NULL;
        ROLLBACK;
    END LOOP;

    IF refused IS NOT NULL THEN UPDATE batches SET refusals = refused WHERE node = me.id; END IF;
    IF renews THEN PERFORM renew(me, clock_timestamp()); END IF;
    COMMIT;
END $$;
