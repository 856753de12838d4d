-- Deleted sessions whose entries and inbox are still to be erased. No new session takes such a number.
CREATE TABLE deleted_sessions (
    number INTEGER PRIMARY KEY
) STRICT;

-- The session or sandbox that an outcome tells of. Its deletion empties the outcome and keeps the key.
ALTER TABLE receipts ADD COLUMN subject TEXT;
CREATE INDEX receipts_by_subject ON receipts (subject) WHERE subject IS NOT NULL;
