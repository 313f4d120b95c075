-- A removed event's id is kept only while somebody may send that event again.

ALTER TABLE retention.removed_events
    -- When the event arrived. For those removed before this migration, that is unknown.
    ADD COLUMN received_at timestamptz NOT NULL DEFAULT 'epoch',
    ADD COLUMN removed_at timestamptz NOT NULL DEFAULT now();
CREATE INDEX ON retention.removed_events (tenant_id, removed_at) WHERE removed_at IS NOT NULL;
