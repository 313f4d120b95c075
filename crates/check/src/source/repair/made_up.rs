//! Types, functions and operators that stand in for PostGIS's, pgvector's and the like.
//!
//! Each result rests on `random()`, so that no proof can lean on it.

use std::sync::LazyLock;

use itertools::Itertools;

use crate::source::script::{Pattern, pattern};
use crate::sql;

/// Column types of extensions that are often not installed.
pub(super) const TYPES: &str =
    "vector halfvec sparsevec geometry geography raster box2d box3d hll h3index ulid";
/// The start of a function's name, and its result's type. The first that fits counts.
const RESULTS: &[(&str, &str)] = &[
    ("st_intersection", "geometry"),
    (
        "st_is st_intersects st_contains st_within st_dwithin st_cover st_equals st_touches st_overlaps st_crosses st_disjoint",
        "boolean",
    ),
    ("st_asmvtgeom", "geometry"),
    ("st_asbinary st_asewkb st_astwkb", "bytea"),
    ("st_as st_geometrytype st_geohash geometrytype", "text"),
    ("st_npoints st_num st_srid st_dimension st_ndims vector_dims", "integer"),
    (
        "st_x st_y st_z st_area st_length st_distance st_perimeter st_azimuth cosine_distance l2_distance l1_distance inner_product vector_norm",
        "float8",
    ),
    ("st_geog", "geography"),
    ("st_", "geometry"),
];
/// These take or give many rows, which a plain function cannot stand in for.
const NOT_PLAIN: &[&str] = &["st_dump", "st_dumppoints", "st_subdivide", "st_extent", "st_asmvt"];

static FUNCTION: Pattern =
    LazyLock::new(|| pattern(r"^function ((?:\w+\.)?(\w+))\((.*)\) does not exist"));
static OPERATOR: Pattern = LazyLock::new(|| {
    pattern(r"^operator does not exist: ([\w.]+) (?:(\w+)\.)?(<->|<=>|<#>|<\+>|&&) ([\w.]+)$")
});
static CAST: Pattern = LazyLock::new(|| pattern(r"^cannot cast type ([\w.]+) to ([\w.]+)$"));

pub(super) fn is_type(name: &str) -> bool {
    TYPES.split(' ').any(|own| Some(own) == name.rsplit('.').next())
}

/// The name of what `message` misses and the SQL that makes it up, if it is such an extension's.
pub(super) fn for_error(message: &str) -> Option<(String, String)> {
    if let Some(found) = FUNCTION.captures(message) {
        let fits = |starts: &str| starts.split(' ').any(|start| found[2].starts_with(start));
        let (_, result) = RESULTS.iter().find(|(starts, _)| fits(starts))?;
        let arguments = found[3].replace("unknown", "text");
        let is_plain = !NOT_PLAIN.contains(&&found[2]) && !arguments.contains("=>");
        let name = if found[1].contains('.') {
            found[1].to_owned()
        } else {
            format!("public.{}", &found[1])
        };
        return is_plain
            .then(|| (format!("{name}({arguments})"), function(&name, &arguments, result)));
    }
    if let Some(found) = OPERATOR.captures(message) {
        let (left, symbol) = (&found[1], &found[3]);
        let right = if &found[4] == "unknown" { left } else { &found[4] };
        let schema = found.get(2).map_or("public", |schema| schema.as_str());
        let name = format!("pg_catalog.{}", sql::ident(&format!("{left} {symbol} {right}")));
        let result = if symbol == "&&" { "boolean" } else { "float8" };
        let create = format!(
            "{}; CREATE OPERATOR {schema}.{symbol} (LEFTARG = {left}, RIGHTARG = {right}, FUNCTION = {name})",
            function(&name, &format!("{left}, {right}"), result)
        );
        return is_type(left).then(|| (format!("{left} {symbol} {right}"), create));
    }
    let found = CAST.captures(message).filter(|found| is_type(&found[1]) || is_type(&found[2]))?;
    let cast = format!("CAST ({} AS {})", &found[1], &found[2]);
    Some((cast.clone(), format!("CREATE {cast} WITH INOUT AS ASSIGNMENT")))
}

fn function(name: &str, arguments: &str, result: &str) -> String {
    let value = match result {
        "boolean" => "random() < 1".to_owned(),
        "integer" | "float8" => format!("random()::{result}"),
        _ => format!("random()::text::{result}"),
    };
    format!(
        "CREATE FUNCTION {name}({arguments}) RETURNS {result} LANGUAGE sql IMMUTABLE RETURN {value}"
    )
}

pub(super) fn qualified(name: &str) -> String {
    name.split('.').map(sql::ident).join(".")
}

/// A type that holds any text and takes any modifier, as in `geometry(Point, 4326)`.
pub(super) fn text_like_type(name: &str) -> String {
    let [input, output, modifier] = ["in", "out", "mod"]
        .map(|job| format!("pg_catalog.{}", sql::ident(&format!("{name} {job}"))));
    let name = qualified(name);
    format!(
        "CREATE TYPE {name};
         CREATE FUNCTION {input}(cstring) RETURNS {name} LANGUAGE internal IMMUTABLE STRICT AS 'textin';
         CREATE FUNCTION {output}({name}) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
         CREATE FUNCTION {modifier}(cstring[]) RETURNS integer LANGUAGE internal IMMUTABLE STRICT AS 'array_ndims';
         CREATE TYPE {name} (INPUT = {input}, OUTPUT = {output}, TYPMOD_IN = {modifier}, LIKE = text)"
    )
}
