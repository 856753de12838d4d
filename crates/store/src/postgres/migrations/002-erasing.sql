-- The session or sandbox that an outcome tells of. Its deletion empties the outcome and keeps the key.
ALTER TABLE receipts ADD COLUMN subject bytea;
CREATE INDEX receipts_by_subject ON receipts (subject) WHERE subject IS NOT NULL;

CREATE FUNCTION erase_outcomes() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE receipts SET outcome = '', subject = NULL WHERE subject = OLD.id;
    RETURN NULL;
END $$;
CREATE TRIGGER erase_outcomes AFTER DELETE ON sessions FOR EACH ROW EXECUTE FUNCTION erase_outcomes();
CREATE TRIGGER erase_outcomes AFTER DELETE ON sandboxes FOR EACH ROW EXECUTE FUNCTION erase_outcomes();

-- By default, deleted journals would wait for a vacuum until they were a fifth of the table.
ALTER TABLE entries SET (autovacuum_vacuum_scale_factor = 0.01, toast.autovacuum_vacuum_scale_factor = 0.01);

CREATE OR REPLACE FUNCTION claim(me caller, box bytea) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    b record;
    stands text;
BEGIN
    SELECT holder, place, active INTO b FROM sandboxes WHERE id = box FOR UPDATE;
    IF NOT FOUND THEN RETURN 'missing'; END IF;
    -- A statement of its own, so that it sees what the holder stored before it let go of the lock.
    SELECT standing(me, box, b.holder, b.place, b.active) INTO stands;
    IF stands = 'free' THEN
        -- The clock keeps a restored store's leases above those that the guest has seen.
        UPDATE sandboxes SET holder = me.id,
            lease = greatest(lease + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
        WHERE id = box;
    END IF;
    RETURN CASE WHEN stands NOT IN ('free', 'held') THEN stands END;
END $$;

CREATE OR REPLACE FUNCTION apply_change(me caller, c change) RETURNS text LANGUAGE plpgsql AS $$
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
        UPDATE receipts SET subject = c.item, outcome = CASE
            WHEN c.item IS NULL OR EXISTS (SELECT FROM sandboxes WHERE id = c.item)
                OR EXISTS (SELECT FROM sessions WHERE id = c.item) THEN c.body ELSE '' END
        WHERE sha256(key) = sha256(c.id);
    END CASE;
    RETURN CASE WHEN NOT FOUND THEN 'missing' END;
END $$;
