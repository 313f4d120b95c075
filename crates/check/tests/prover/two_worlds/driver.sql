CREATE SCHEMA driver;
GRANT USAGE ON SCHEMA driver TO app;

-- Sequences are not rolled back, and their gaps are outside the claim.
CREATE FUNCTION driver.rewind(sequences regclass[], step int) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
  PERFORM setval(s, 100 * step) FROM unnest(sequences) s;
END $$;

-- Runs one script as the tenant and takes it back. Each outcome is sent as INFO, after the step's own notices.
CREATE FUNCTION driver.play(setting text, context text, steps text[], sequences regclass[], theirs text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  step text; place int := 0; r record; seen text[]; n bigint; detail text; hint text; failed boolean;
BEGIN
  step := set_config(setting, context, true);
  SET LOCAL ROLE app;
  -- The last step stands for the commit.
  FOREACH step IN ARRAY steps || 'SET CONSTRAINTS ALL IMMEDIATE'::text LOOP
    place := place + 1;
    IF sequences <> '{}' THEN PERFORM driver.rewind(sequences, place); END IF;
    BEGIN
      failed := false;
      IF step LIKE 'SELECT %' OR step LIKE '% RETURNING %' THEN
        seen := '{}';
        FOR r IN EXECUTE step LOOP seen := seen || r::text; END LOOP;
        RAISE INFO 'rows' USING DETAIL = array_to_string(seen, E'\n');
      ELSE
        EXECUTE step;
        GET DIAGNOSTICS n = ROW_COUNT;
        RAISE INFO 'count %', n;
      END IF;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
      failed := true;
      GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
      RAISE INFO 'error %: %', SQLSTATE, SQLERRM USING DETAIL = detail, HINT = hint;
    END;
  END LOOP;
  RESET ROLE;
  -- What cannot commit changes nothing.
  RAISE INFO '%', CASE WHEN failed OR pg_temp.theirs() = theirs THEN 'kept' ELSE 'changed' END;
  RAISE SQLSTATE 'UNDO0';
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
END $$;
