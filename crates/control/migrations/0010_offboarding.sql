-- What outlives an offboarded tenant: the record of its sweeps, and what it is to be billed for.
ALTER TABLE retention.sweeps DROP CONSTRAINT sweeps_tenant_id_fkey;

CREATE TABLE metering.final_usage (
    tenant_id text NOT NULL,
    month date NOT NULL,
    -- Empty for the tenant as a whole.
    business_instance_id text NOT NULL,
    metric text NOT NULL,
    plan text NOT NULL,
    quantity bigint NOT NULL,
    PRIMARY KEY (tenant_id, month, business_instance_id, metric)
);
CALL tenancy.wall('metering.final_usage', '{}');

-- A backup or a standby from before this point has the tenant's dead bytes.
ALTER TABLE retention.erasures ADD COLUMN scrubbed_lsn pg_lsn;
