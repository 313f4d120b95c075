//! The functions of PostgreSQL and of common extensions that touch no table and run no SQL.
//!
//! A function that is not listed, and whose body cannot be read, may do anything, whatever
//! volatility it declares.

use std::{collections::HashSet, sync::LazyLock};

/// No value of their arguments makes these fail.
const TOTAL: &str = "age array_append array_dims array_length array_lower array_ndims array_prepend \
    array_to_json array_to_string array_upper ascii bit_length btrim cardinality ceil ceiling \
    char_length character_length clock_timestamp concat concat_ws current_database current_schema \
    current_schemas enum_first enum_last enum_range floor gen_random_uuid hashtext hashtextextended \
    host inet_client_addr inet_client_port inet_server_addr inet_server_port initcap isempty isfinite \
    json_build_array json_strip_nulls json_typeof jsonb_build_array jsonb_exists jsonb_exists_all \
    jsonb_exists_any jsonb_pretty jsonb_strip_nulls jsonb_typeof left length lower lower_inc \
    lower_inf ltrim md5 now num_nonnulls num_nulls octet_length overlaps pg_backend_pid \
    pg_column_size pg_current_xact_id pg_trigger_depth pg_typeof phraseto_tsquery pi \
    plainto_tsquery position quote_ident quote_literal quote_nullable random replace reverse right \
    round row_to_json rtrim satisfies_hash_partition setweight sha224 sha256 sha384 sha512 sign \
    similarity starts_with statement_timestamp strict_word_similarity string_to_array \
    string_to_table strpos text timeofday to_hex to_json to_jsonb to_tsvector transaction_timestamp \
    translate trunc ts_headline ts_rank ts_rank_cd txid_current unaccent unnest upper upper_inc \
    upper_inf uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4 uuid_nil uuidv4 uuidv7 version \
    websearch_to_tsquery word_similarity";

/// These fail only on a wrong pattern, unit, format or place: any argument but the one that is
/// given here by its position.
const TOTAL_IN_ONE: [(usize, &str); 2] = [
    (
        0,
        "array_position array_positions array_remove array_replace crypt digest encode hmac \
        json_extract_path json_extract_path_text jsonb_extract_path jsonb_extract_path_text lpad \
        regexp_count regexp_instr regexp_like regexp_match regexp_matches regexp_replace \
        regexp_split_to_array regexp_split_to_table regexp_substr rpad split_part substr substring \
        to_char",
    ),
    (1, "date_bin date_part date_trunc extract timezone"),
];

const PARTIAL: &str = "abbrev abs acos area armor array_cat array_fill array_reverse array_sample \
    array_shuffle array_sort array_to_tsvector asin atan atan2 bit bit_count bool box bpchar \
    broadcast casefold cbrt char chr cidr circle col_description convert convert_from convert_to cos \
    cosine_distance cot crc32 current_setting currval date datemultirange daterange dearmor decode \
    decrypt degrees difference div earth_box earth_distance encrypt exp factorial family float4 \
    float8 format format_type gcd gen_random_bytes gen_salt generate_series generate_subscripts \
    get_bit get_byte hstore hstore_to_json hstore_to_jsonb \
    id_decode id_decode_once id_encode index inner_product int2 int4 \
    int4multirange int4range int8 int8multirange int8range interval is_normalized json \
    json_array_elements json_array_elements_text json_array_length json_build_object json_each \
    json_each_text json_object json_object_keys json_populate_record json_populate_recordset \
    json_to_record json_to_recordset jsonb_array_elements jsonb_array_elements_text \
    jsonb_array_length jsonb_build_object jsonb_each jsonb_each_text jsonb_insert jsonb_object \
    jsonb_object_keys jsonb_path_exists jsonb_path_match jsonb_path_query jsonb_path_query_array \
    jsonb_path_query_first jsonb_populate_record jsonb_populate_recordset jsonb_set jsonb_set_lax \
    jsonb_to_record jsonb_to_recordset jsonb_to_tsvector justify_days justify_hours \
    justify_interval l2_distance lastval lcm levenshtein like_escape ll_to_earth ln log log10 \
    ltree2text make_date make_interval make_time make_timestamp make_timestamptz masklen metaphone \
    mod moddatetime money name netmask network nextval nlevel normalize numeric nummultirange \
    numrange obj_description oid overlay parse_ident pg_advisory_lock pg_advisory_lock_shared \
    pg_advisory_unlock pg_advisory_unlock_shared pg_advisory_xact_lock \
    pg_advisory_xact_lock_shared pg_get_serial_sequence pg_has_role pg_input_is_valid pg_notify \
    pg_size_pretty pg_sleep pg_try_advisory_lock pg_try_advisory_xact_lock \
    pg_try_advisory_xact_lock_shared pgp_pub_decrypt pgp_pub_encrypt pgp_sym_decrypt \
    pgp_sym_decrypt_bytea pgp_sym_encrypt pgp_sym_encrypt_bytea point polygon pow power radians \
    range_merge regclass repeat row_security_active scale set_bit set_byte set_config set_masklen \
    similar_to_escape sin soundex sqrt st_area st_asgeojson st_astext st_buffer st_centroid \
    st_contains st_distance st_dwithin st_geomfromgeojson st_geomfromtext st_intersects st_isvalid \
    st_makepoint st_point st_setsrid st_transform st_within st_x st_y strip subltree subpath \
    suppress_redundant_updates_trigger tan text2ltree time timestamp timestamptz to_ascii to_date \
    to_number to_regclass to_regnamespace to_regproc to_regprocedure to_regrole to_regtype \
    to_timestamp to_tsquery trim_array trim_scale tsmultirange tsrange tstzmultirange tstzrange \
    tsvector_to_array tsvector_update_trigger tsvector_update_trigger_column unistr uuid \
    uuid_extract_timestamp uuid_generate_v3 uuid_generate_v5 varchar vector_dims width_bucket xpath \
    xpath_exists has_any_column_privilege has_column_privilege has_function_privilege \
    has_schema_privilege has_table_privilege";

const AGGREGATES: &str = "any_value array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count \
    covar_pop covar_samp every json_agg json_agg_strict json_object_agg json_object_agg_strict \
    json_object_agg_unique jsonb_agg jsonb_agg_strict jsonb_object_agg jsonb_object_agg_strict \
    jsonb_object_agg_unique max min mode percentile_cont percentile_disc range_agg \
    range_intersect_agg regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx \
    regr_sxy regr_syy stddev stddev_pop stddev_samp string_agg sum var_pop var_samp variance xmlagg";

const WINDOWS: &str = "cume_dist dense_rank first_value lag last_value lead nth_value ntile \
    percent_rank rank row_number";

fn is_in(list: &str, name: &str) -> bool {
    list.split(' ').any(|own| own == name)
}

pub(crate) fn is_effect_free(name: &str) -> bool {
    static ALL: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let lists = [TOTAL, TOTAL_IN_ONE[0].1, TOTAL_IN_ONE[1].1, PARTIAL, AGGREGATES, WINDOWS];
        lists.iter().flat_map(|list| list.split(' ')).collect()
    });
    ALL.contains(name)
}

pub(crate) fn is_aggregate(name: &str) -> bool {
    is_in(AGGREGATES, name)
}

/// Whether some value of the argument at `place` can make the call fail.
pub(crate) fn can_fail_on(name: &str, place: usize) -> bool {
    match name {
        // A pattern that has its arguments takes any value, and an object any member.
        "format" => place == 0,
        "json_build_object" | "jsonb_build_object" => place.is_multiple_of(2),
        _ => {
            let is_safe = |(safe, list): &(usize, &str)| *safe == place && is_in(list, name);
            !is_in(TOTAL, name) && !TOTAL_IN_ONE.iter().any(is_safe)
        }
    }
}

/// Whether it reaches outside the database, where no rollback undoes what it did.
pub(crate) fn acts_outside(name: &str) -> bool {
    ["dblink", "http", "pg_file_", "lo_export", "pg_terminate_backend"]
        .iter()
        .any(|start| name.starts_with(start))
}

pub(crate) fn uses_large_objects(name: &str) -> bool {
    name.starts_with("lo_") || ["loread", "lowrite"].contains(&name)
}
