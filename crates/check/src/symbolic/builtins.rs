//! PostgreSQL's own functions, and those of common extensions.

use super::{
    Machine,
    query::Rows,
    types::{Kind, Type},
    value::{Datum, Record, Value, hole},
};
use crate::{
    logic::{Formula, Shape, Term},
    program::builtins::{can_fail_on, is_effect_free},
    symbolic::{Cases, Cut},
};

/// Functions that are NULL on NULL, never NULL otherwise and the same on every call, by result type.
const PURE: &[(&str, &[&str])] = &[
    ("bool", &["isempty", "regexp_like", "starts_with"]),
    ("bytea", &["convert_to", "decode", "digest", "hmac", "sha224", "sha256", "sha384", "sha512"]),
    (
        "int4",
        &[
            "ascii",
            "cardinality",
            "char_length",
            "character_length",
            "hashtext",
            "jsonb_array_length",
        ],
    ),
    ("int4", &["length", "octet_length", "position", "strpos"]),
    (
        "text",
        &[
            "btrim",
            "crypt",
            "encode",
            "initcap",
            "jsonb_typeof",
            "json_typeof",
            "left",
            "like_escape",
            "lpad",
        ],
    ),
    (
        "text",
        &[
            "ltrim",
            "md5",
            "regexp_replace",
            "replace",
            "reverse",
            "right",
            "rpad",
            "rtrim",
            "similar_to_escape",
        ],
    ),
    ("text", &["split_part", "substr", "translate"]),
    ("jsonb", &["jsonb_set", "to_jsonb"]),
    ("timestamptz", &["now", "transaction_timestamp"]),
    // These may be NULL for any argument.
    (
        "",
        &[
            "abs",
            "array_length",
            "ceil",
            "date_part",
            "date_trunc",
            "extract",
            "floor",
            "lower",
            "mod",
            "round",
            "substring",
        ],
    ),
    ("", &["timezone", "to_char", "to_timestamp", "trunc", "upper"]),
    ("", &["phraseto_tsquery", "plainto_tsquery", "similarity", "to_tsquery", "to_tsvector"]),
    ("", &["regexp_match", "websearch_to_tsquery"]),
];
/// Pure, but not NULL on NULL.
const PURE_ON_NULL: &[&str] = &[
    "concat",
    "concat_ws",
    "daterange",
    "format",
    "int4range",
    "int8range",
    "numrange",
    "satisfies_hash_partition",
    "tsrange",
    "tstzrange",
];
/// Functions that give a new value on each call, by result type.
const GENERATORS: &[(&str, &[&str])] = &[
    (
        "uuid",
        &[
            "gen_random_uuid",
            "uuid_generate_v1",
            "uuid_generate_v1mc",
            "uuid_generate_v4",
            "uuidv4",
            "uuidv7",
        ],
    ),
    ("int8", &["nextval"]),
    ("bytea", &["gen_random_bytes"]),
];

/// Functions whose result identifies whoever their first argument does.
pub(super) const DIGESTS: &[&str] = &[
    "convert_to",
    "crypt",
    "decode",
    "digest",
    "encode",
    "hmac",
    "lower",
    "md5",
    "sha224",
    "sha256",
    "sha384",
    "sha512",
];

fn result_type(table: &[(&str, &[&str])], name: &str) -> Option<Type> {
    table.iter().find(|(_, names)| names.contains(&name)).map(|(ty, _)| Type::builtin(ty))
}

/// Whether a built-in function of this name gives a new value on each call.
pub(crate) fn is_generator(name: &str) -> bool {
    result_type(GENERATORS, name).is_some()
}

/// Whether the prover gives a built-in function of this name any meaning.
pub(super) fn is_known(name: &str) -> bool {
    name == "current_setting" || result_type(PURE, name).is_some() || PURE_ON_NULL.contains(&name)
}

impl Machine<'_> {
    /// `callee` is the function's name as SQL that finds it whatever the `search_path`.
    pub(super) fn builtin(&mut self, name: &str, callee: &str, arguments: &[Value]) -> Value {
        if !is_effect_free(name) {
            let what = format!("the function `{name}`, whose body is not at hand");
            self.unknown_call(&what);
            return self.algebra.opaque(&what, Type::unknown());
        }
        if let Some(value) = self.interpreted(name, arguments) {
            return value;
        }
        let fallible = (0..).zip(arguments).filter(|(place, _)| can_fail_on(name, *place));
        if name == "pg_notify" {
            self.signal("a notification", Formula::TRUE, arguments.to_vec(), false);
        } else if fallible
            .into_iter()
            .any(|(_, own)| own.all_terms().iter().any(|term| !self.algebra.is_constant(*term)))
        {
            arguments.chunks(1).for_each(|argument| self.may_fail(name, argument));
        }
        let sql = format!(
            "{callee}({})",
            itertools::join(arguments.iter().map(|argument| hole(&argument.ty)), ", ")
        );
        if let Some(ty) = result_type(PURE, name) {
            let on_text = arguments.first().is_some_and(|first| first.ty.kind.is_text());
            let ty = if on_text && matches!(name, "lower" | "upper") { Type::text() } else { ty };
            let result = self.algebra.apply(&sql, arguments, ty);
            return if on_text && name == "substring" {
                result.typed(Type::text())
            } else {
                result
            };
        }
        if PURE_ON_NULL.contains(&name) {
            let terms = arguments.iter().map(|argument| self.algebra.pin(argument)).collect();
            let term = self.algebra.term(Shape::Apply(sql.into(), terms));
            let ty = if name.ends_with("range") {
                name
            } else if name.ends_with("partition") {
                "bool"
            } else {
                "text"
            };
            return self.algebra.nullable(term, Type::builtin(ty));
        }
        if let Some(ty) = result_type(GENERATORS, name) {
            return if name == "nextval" { self.counted(ty) } else { self.generated(ty) };
        }
        self.algebra.opaque(&format!("the function `{name}`"), Type::unknown())
    }

    /// A value that the database makes up.
    fn generated(&mut self, ty: Type) -> Value {
        let term = self.history.replayed.pop_front().unwrap_or_else(|| self.algebra.var());
        self.history.generated.push(term);
        self.algebra.present(term, ty)
    }

    /// The next value of a sequence.
    pub(super) fn counted(&mut self, ty: Type) -> Value {
        let value = self.generated(ty);
        self.history.counted.extend(value.terms().map(|(_, term)| (term, None)));
        value
    }

    fn interpreted(&mut self, name: &str, arguments: &[Value]) -> Option<Value> {
        Some(match (name, arguments) {
            ("current_setting", [setting, rest @ ..]) => {
                let Some(setting) = self.algebra.constant_text(setting) else {
                    return Some(
                        self.algebra.opaque("a setting whose name is computed", Type::text()),
                    );
                };
                let raises = rest
                    .first()
                    .is_none_or(|missing_ok| self.algebra.is_false(missing_ok) == Formula::TRUE);
                self.current_setting(&setting, !raises)
            }
            ("set_config", [setting, value, _]) => {
                let setting = self.algebra.constant_text(setting);
                if setting
                    .as_deref()
                    .is_none_or(|setting| ["role", "search_path"].contains(&setting))
                {
                    self.unknown_effect("`set_config` of the role or the search_path");
                }
                let (null, empty) =
                    (self.algebra.is_null(value), self.algebra.constant_of("", Type::text()));
                let value = self.algebra.either(null, &empty, value);
                self.set_config(setting.as_deref(), &value);
                value
            }
            (
                "json_extract_path"
                | "jsonb_extract_path"
                | "json_extract_path_text"
                | "jsonb_extract_path_text",
                [json, path @ ..],
            ) => {
                let spread = path.first().and_then(Value::certain);
                let path = if let Some(Datum::Array(path)) = spread { &path[..] } else { path };
                self.json_path(json, path, name.ends_with("text"))
            }
            ("string_to_array", [text, separator]) => {
                self.split(text, &self.algebra.constant_text(separator).filter(|s| !s.is_empty())?)
            }
            ("split_part", [text, separator, place]) if text.ty.kind == Kind::Text => {
                let [separator, place] =
                    [separator, place].map(|own| self.algebra.constant_text(own));
                self.algebra.cut(text, &Cut::segment(&separator?, &place?)?)
            }
            ("concat", _) => self.concatenation(arguments)?,
            ("format", [pattern, values @ ..]) => {
                let pattern = self.algebra.constant_text(pattern)?;
                let parts: Vec<_> = pattern.split("%s").collect();
                if parts.len() != values.len() + 1 || parts.iter().any(|part| part.contains('%')) {
                    return None;
                }
                let parts: Vec<_> =
                    parts.iter().map(|part| self.algebra.constant_of(part, Type::text())).collect();
                self.concatenation(
                    &itertools::interleave(parts, values.iter().cloned()).collect::<Vec<_>>(),
                )?
            }
            ("text" | "uuid" | "int4" | "int8", [value]) => {
                self.convert(value, &Type::builtin(name))
            }
            ("lower" | "btrim" | "length" | "char_length", [text]) if text.ty.kind.is_text() => {
                self.tidy(name, text)
            }
            ("array_position", [array, sought]) => self.position(array, sought)?,
            ("to_json" | "to_jsonb" | "row_to_json", [value]) => self.json_of(value)?,
            ("jsonb_build_array", [only]) => self.json_of(only)?,
            ("jsonb_build_object", _) => self.json_object(arguments)?,
            ("num_nonnulls" | "num_nulls", _) => self.count_nulls(arguments, name == "num_nulls"),
            ("pg_has_role", [member @ .., role, mode]) => {
                self.has_role(member.first(), role, mode)?
            }
            _ => return None,
        })
    }

    /// `concat` of a few ids and constants, as `||` would join them. A NULL adds nothing.
    fn concatenation(&mut self, values: &[Value]) -> Option<Value> {
        let is_id = |own: &Value| own.terms().all(|(_, term)| self.algebra.is_id(term));
        let (ids, rest): (Vec<_>, Vec<_>) = values.iter().partition(|own| is_id(own));
        if !(1..=2).contains(&ids.len())
            || rest.iter().any(|own| self.algebra.constant_text(own).is_none())
        {
            return None;
        }
        let empty = self.algebra.constant_of("", Type::text());
        let mut joined: Option<Value> = None;
        for value in values {
            let null = self.algebra.is_null(value);
            let text = self.algebra.either(null, &empty, value).typed(Type::text());
            joined = Some(joined.map_or(text.clone(), |before| self.binary("||", &before, &text)));
        }
        joined
    }

    /// Works these out for constants, and for ids that have neither capitals nor spaces.
    fn tidy(&mut self, name: &str, text: &Value) -> Value {
        let counts = name.ends_with("length");
        let ty = if counts { Type::builtin("int4") } else { Type::text() };
        let result = self.strict_all(std::slice::from_ref(text), &mut |machine, terms| {
            let is_plain = machine.algebra.is_id(terms[0]);
            match machine.algebra.text(terms[0]).filter(|text| text.is_ascii()).map(str::to_owned) {
                Some(text) if counts => {
                    machine.algebra.constant_of(&text.len().to_string(), ty.clone())
                }
                Some(text) if name == "lower" => {
                    machine.algebra.constant_of(&text.to_lowercase(), ty.clone())
                }
                Some(text) => machine.algebra.constant_of(text.trim_matches(' '), ty.clone()),
                None if is_plain && !counts => Value::of(terms[0], ty.clone()),
                None => machine.algebra.apply(
                    &format!("{name}({})", hole(&Type::text())),
                    &[Value::of(terms[0], Type::text())],
                    ty.clone(),
                ),
            }
        });
        result.typed(ty)
    }

    /// A context that lists tenants lists just one here. Any other text may list more.
    fn split(&mut self, text: &Value, separator: &str) -> Value {
        let ty = Type::text().array();
        let result = self.strict_all(std::slice::from_ref(text), &mut |machine, terms| {
            let whole = Value::of(terms[0], Type::text());
            let elements: Vec<_> = match machine.algebra.text(terms[0]).map(str::to_owned) {
                Some(text) if text.is_empty() => Vec::new(),
                Some(text) => text
                    .split(separator)
                    .map(|part| machine.algebra.constant_of(part, Type::text()))
                    .collect(),
                None if terms[0] == machine.session.tenant => vec![whole],
                None => {
                    let segments = machine.algebra.segments(&whole, separator);
                    return segments.unwrap_or_else(|| machine.split_unknown(&whole, ty.clone()));
                }
            };
            Value::new(Datum::Array(elements.into()), ty.clone())
        });
        result.typed(ty)
    }

    fn split_unknown(&mut self, whole: &Value, ty: Type) -> Value {
        let several = self.algebra.gap_flag("a list of several values in one string");
        let unknown = self.algebra.opaque("a list of several values in one string", ty.clone());
        self.algebra.either(
            several,
            &unknown,
            &Value::new(Datum::Array([whole.clone()].into()), ty),
        )
    }

    fn position(&mut self, array: &Value, sought: &Value) -> Option<Value> {
        let Datum::Array(elements) = array.certain()? else { return None };
        let mut position = Value::null();
        for (place, element) in elements.iter().enumerate().rev() {
            let (same, here) = (
                self.algebra.not_distinct(element, sought),
                self.algebra.constant_of(&(place + 1).to_string(), Type::builtin("int4")),
            );
            position = self.algebra.either(same, &here, &position);
        }
        Some(position)
    }

    fn count_nulls(&mut self, arguments: &[Value], nulls: bool) -> Value {
        let mut exactly = vec![Formula::TRUE];
        for argument in arguments {
            let null = self.algebra.is_null(argument);
            let counted = if nulls { null } else { !null };
            let mut next = vec![Formula::FALSE; exactly.len() + 1];
            for (count, so_far) in exactly.into_iter().enumerate() {
                let same = self.algebra.and([so_far, !counted]);
                next[count] = self.algebra.or([next[count], same]);
                next[count + 1] = self.algebra.and([so_far, counted]);
            }
            exactly = next;
        }
        let counts: Vec<_> = (0..)
            .zip(exactly)
            .map(|(count, when): (u32, _)| {
                (when, self.algebra.constant_of(&count.to_string(), Type::builtin("int4")))
            })
            .collect();
        self.algebra.choose(counts)
    }

    fn has_role(&mut self, member: Option<&Value>, role: &Value, mode: &Value) -> Option<Value> {
        let current_user = Shape::Input(crate::options::Input::CurrentUser);
        let member = match member.map(Value::certain) {
            None => self.frame.user.to_owned(),
            Some(Some(Datum::Term(term))) if *self.algebra.shape(*term) == current_user => {
                self.session.role.to_owned()
            }
            Some(_) => self.algebra.constant_text(member?)?,
        };
        let (role, mode) =
            (self.algebra.constant_text(role)?, self.algebra.constant_text(mode)?.to_lowercase());
        let inherits = self.schema.is_superuser(&member) || self.schema.inherits(&member, &role);
        match mode.as_str() {
            "usage" => Some(Value::boolean(inherits.into())),
            "member" if inherits || self.schema.can_become(&member).contains(role.as_str()) => {
                Some(Value::boolean(Formula::TRUE))
            }
            "member"
                if self.schema.role(&member)?.member_of.iter().all(|m| {
                    m.set && self.schema.role(&m.role).is_some_and(|r| r.member_of.is_empty())
                }) =>
            {
                Some(Value::boolean(Formula::FALSE))
            }
            _ => None,
        }
    }

    /// The rows of a set-returning built-in, if this is one that we know.
    pub(super) fn builtin_rows(&mut self, name: &str, arguments: &[Value]) -> Option<Rows> {
        let ("unnest" | "json_array_elements_text" | "jsonb_array_elements_text", [list]) =
            (name, arguments)
        else {
            return None;
        };
        let mut nonempty = Vec::new();
        let element = self.strict(list, |machine, datum| {
            let (when, element) = match datum {
                _ if name == "unnest" => machine.algebra.element_of(datum, &list.ty),
                Datum::Term(term) if machine.may_list_tenants(*term) => {
                    (Formula::TRUE, Value::of(*term, Type::text()))
                }
                _ => (
                    machine.algebra.flag(),
                    machine.algebra.opaque("the elements of a JSON array", Type::text()),
                ),
            };
            nonempty.push(when);
            element
        });
        let listed = list
            .cases
            .iter()
            .filter(|(_, datum)| !matches!(datum, Datum::Error | Datum::Term(Term::NULL)));
        let cases: Vec<_> =
            listed.zip(nonempty).map(|((case, _), when)| self.algebra.and([*case, when])).collect();
        let column = if name == "unnest" { name } else { "value" };
        Some(Rows {
            when: self.algebra.or(cases),
            record: Record { fields: vec![(column.into(), element)], unlisted: None },
        })
    }
}
