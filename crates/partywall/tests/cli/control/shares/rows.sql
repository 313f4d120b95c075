-- Rows in bulk, for these tests and for the benchmarks. A superuser calls the functions.

-- Finished graphs, each a chain of tasks that ran once.
CREATE FUNCTION pg_temp.add_graphs(tenant text, graphs integer, tasks integer, age interval) RETURNS void
LANGUAGE sql AS $$
    WITH graph AS (
        INSERT INTO runtime.task_graphs (tenant_id, id, name, created_by, created_at)
        SELECT tenant, (lpad(to_hex((extract(epoch FROM now() - age) * 1000)::bigint), 12, '0') || left(md5(random()::text), 20))::uuid,
               'bulk', 'bulk', now() - age
        FROM generate_series(1, graphs) RETURNING id
    ), task AS (
        INSERT INTO runtime.tasks (tenant_id, id, graph_id, position, key, action, input, input_bytes, needs, unmet, has_dependents,
                                   agent_scope, max_attempts, backoff_seconds, timeout_seconds, state, attempt)
        SELECT tenant, md5(id::text || n)::uuid, id, n, n, 'work', '{}', 2, json_build_array((n - 1)::text), 0, n < tasks,
               'platform', 1, 1, 1, 'succeeded', 1
        FROM graph, generate_series(1, tasks) n RETURNING id, graph_id, position
    ), edge AS (
        INSERT INTO runtime.task_edges (tenant_id, needed_id, dependent_id)
        SELECT tenant, md5(graph_id::text || position - 1)::uuid, id FROM task WHERE position > 1
    )
    INSERT INTO runtime.executions (tenant_id, id, task_id, attempt, worker, outcome, started_at)
    SELECT tenant, id, id, 1, 'bulk', 'succeeded', now() - age FROM task
$$;

-- Events, audit records, usage, and steps with their approvals: all that expires besides graphs.
CREATE FUNCTION pg_temp.add_history(tenant text, rows integer, age interval) RETURNS void
LANGUAGE sql AS $$
    WITH counter AS (
        INSERT INTO tenancy.counters AS c VALUES (tenant, 'audit', rows), (tenant, 'events', rows)
        ON CONFLICT (tenant_id, stream) DO UPDATE SET value = c.value + rows RETURNING stream, value - rows AS before
    ), records AS (
        INSERT INTO audit.records (tenant_id, sequence, time, actor, action, resource, decision, reason)
        SELECT tenant, before + n, now() - age, 'bulk', 'step', n, 'allow', 'permitted by the policy `starter`'
        FROM counter, generate_series(1, rows) n WHERE stream = 'audit'
    ), events AS (
        INSERT INTO runtime.events (tenant_id, event_id, sequence, correlation_id, type, source, time, data, data_bytes, received_at)
        SELECT tenant, gen_random_uuid(), before + n, 'flow', 'bulk', 'bulk', now(), '{}', 2, now() - age
        FROM counter, generate_series(1, rows) n WHERE stream = 'events'
    ), usage AS (
        INSERT INTO metering.usage (tenant_id, day, metric, business_instance_id, quantity)
        SELECT tenant, (now() - age)::date - n / 10, 'events', gen_random_uuid(), 1 FROM generate_series(1, rows) n
    ), step AS (
        INSERT INTO policy.steps (tenant_id, id, fingerprint, created_at)
        SELECT tenant, gen_random_uuid(), '', now() - age FROM generate_series(1, rows) RETURNING id
    )
    INSERT INTO policy.approvals (tenant_id, id, step_id, action, correlation_id, reason, requesters, expires_at)
    SELECT tenant, id, id, 'refund', 'flow', 'bulk', '{bulk}', now() - age + interval '1 day' FROM step
$$;

-- As many rows for each of the tenant's lists, and gives those lists' paths with the tables that they read.
CREATE FUNCTION pg_temp.fill_lists(tenant text, rows integer) RETURNS TABLE (path text, source regclass)
LANGUAGE plpgsql AS $$
DECLARE
    task uuid;
BEGIN
    PERFORM pg_temp.add_graphs(tenant, rows, 1, '0'), pg_temp.add_history(tenant, rows, '0');
    SELECT id INTO task FROM runtime.tasks WHERE tenant_id = tenant LIMIT 1;
    CREATE TEMP TABLE numbers AS SELECT n, gen_random_uuid() AS id FROM generate_series(1, rows) n;
    INSERT INTO runtime.executions (tenant_id, id, task_id, attempt, worker, outcome, started_at)
    SELECT tenant, id, task, n + 1, 'bulk', 'released', now() FROM numbers;
    INSERT INTO policy.steps (tenant_id, id, fingerprint, task_id, action) SELECT tenant, id, '', task, 'work' FROM numbers;
    INSERT INTO tenancy.instances (tenant_id, business_instance_id, name, deployment_mode, data_plane_operator)
    SELECT tenant, id, n, 'cloud', 'synedrix' FROM numbers;
    INSERT INTO tenancy.data_planes (tenant_id, id, subject, report) SELECT tenant, id, n, '{}' FROM numbers;
    INSERT INTO identity.credentials (tenant_id, id, subject, role, lifetime_seconds, created_by, expires_at)
    SELECT tenant, id, n, 'member', 3600, 'bulk', now() + interval '1 hour' FROM numbers;
    INSERT INTO identity.issuers (tenant_id, name, issuer, audience) SELECT tenant, n, n, n FROM numbers;
    INSERT INTO identity.users (tenant_id, id, issuer_name, subject, role) SELECT tenant, id, '1', n, 'member' FROM numbers;
    INSERT INTO registry.definitions (tenant_id, id, kind, name) SELECT tenant, 'd' || n, 'agent', n FROM numbers;
    INSERT INTO registry.versions (tenant_id, definition_id, version, spec, created_by) SELECT tenant, 'd1', n, '{}', 'bulk' FROM numbers;
    INSERT INTO policy.grants (tenant_id, id, grantee, definition_id, created_by) SELECT tenant, id, 'other', 'd1', 'bulk' FROM numbers;
    DROP TABLE numbers;
    RETURN QUERY SELECT '/v1/' || list, name::regclass FROM (VALUES
        ('agents', 'registry.definitions'), ('approvals', 'policy.approvals'), ('audit', 'audit.records'),
        ('credentials', 'identity.credentials'), ('data-planes', 'tenancy.data_planes'), ('definitions/d1/versions', 'registry.versions'),
        ('events', 'runtime.events'), ('grants', 'policy.grants'), ('instances', 'tenancy.instances'), ('issuers', 'identity.issuers'),
        ('task-graphs', 'runtime.task_graphs'), ('tasks/' || task || '/executions', 'runtime.executions'),
        ('tasks/' || task || '/steps', 'policy.steps'), ('usage', 'metering.usage'), ('users', 'identity.users')) lists(list, name);
END $$;

-- Approvals with an input of 250 KB, and instances with 1 MB of endpoints.
CREATE FUNCTION pg_temp.add_large_rows(tenant text, approvals integer, instances integer) RETURNS void
LANGUAGE sql AS $$
    WITH step AS (
        INSERT INTO policy.steps (tenant_id, id, fingerprint) SELECT tenant, gen_random_uuid(), '' FROM generate_series(1, approvals) RETURNING id
    ), approval AS (
        INSERT INTO policy.approvals (tenant_id, id, step_id, action, correlation_id, input, reason, requesters, expires_at)
        SELECT tenant, id, id, 'refund', 'flow', to_json(repeat('a', 250000)), 'bulk', '{bulk}', now() + interval '1 day' FROM step
    )
    INSERT INTO tenancy.instances (tenant_id, business_instance_id, name, deployment_mode, data_plane_operator, endpoints)
    SELECT tenant, gen_random_uuid(), 'large', 'cloud', 'synedrix',
           (SELECT json_object_agg(n, 'https://a.example/' || repeat('a', 4000)) FROM generate_series(1, 250) n)
    FROM generate_series(1, instances)
$$;
