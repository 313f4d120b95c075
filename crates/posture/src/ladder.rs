//! The five planes, their levels, and a level for each plane.

use std::{borrow::Cow, collections::BTreeMap, fmt, ops::Index};

use itertools::Itertools;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, Error, MapAccess, Visitor},
};

/// One of the five independent questions inside "is it multi-tenant?".
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::Display,
)]
pub(crate) enum Plane {
    I,
    A,
    E,
    P,
    R,
}

impl Plane {
    pub(crate) const ALL: [Self; 5] = [Self::I, Self::A, Self::E, Self::P, Self::R];

    pub(crate) fn name(self) -> &'static str {
        ["Identity", "Authorization", "Enforcement", "Placement", "Retention"][self as usize]
    }

    /// What each level means, from 0 up.
    pub(crate) fn rungs(self) -> &'static [&'static str] {
        match self {
            Self::I => &[
                "Data is not tied to a tenant",
                "The service has its own idea of a tenant, or takes it from the request",
                "A verified token names the tenant, in a fixed form",
                "Sensitive calls look the caller up again",
            ],
            Self::A => &[
                "Requests are not tied to a tenant",
                "Each handler makes its own checks",
                "One place ties every request to its tenant",
                "A decision point is asked live",
                "Any AuthZEN decision point can be put in its place",
            ],
            Self::E => &[
                "Rows have no tenant key",
                "Rows have a tenant key, and each query filters on it",
                "One place in the service filters every query",
                "Row security in the database filters as well",
                "A tenant's credential opens no other tenant's cluster",
            ],
            Self::P => &[
                "The database may be shared with other services",
                "Its own database, in a shared cluster",
                "Its own cluster",
                "A cluster for each tenant",
                "A cluster for each tenant, in a separate region",
            ],
            Self::R => &[
                "Data is kept for ever",
                "The platform's default retention applies",
                "Each dataset has a retention, and the erasure horizon is published",
                "Datasets are swept by policy, and each sweep is recorded",
                "Erasure is verified in live data, backups and copies",
            ],
        }
    }

    pub(crate) fn top(self) -> u8 {
        self.rungs().len() as u8 - 1
    }

    fn named(text: &str) -> Result<Self, String> {
        let names = |plane: &Self| [plane.to_string(), plane.name().to_owned()];
        (Self::ALL.into_iter())
            .find(|plane| names(plane).iter().any(|name| name.eq_ignore_ascii_case(text.trim())))
            .ok_or_else(|| format!("`{text}` is not a plane: write I, A, E, P or R"))
    }

    /// Reads `3` or `E3`.
    fn level(self, text: &str) -> Result<u8, String> {
        let upper = text.trim().to_ascii_uppercase();
        let number = upper.strip_prefix(&self.to_string()).unwrap_or(&upper).parse().ok();
        number.filter(|level| *level <= self.top()).ok_or_else(|| {
            format!("`{text}` is not a level of {self}, which goes from 0 to {}", self.top())
        })
    }

    /// For `deserialize_with`, on a field that holds a level of the plane numbered `PLANE`.
    pub(crate) fn field<'de, const PLANE: usize, D: Deserializer<'de>, T: From<u8>>(
        from: D,
    ) -> Result<T, D::Error> {
        Self::ALL[PLANE].deserialize(from).map(T::from)
    }
}

impl<'de> Deserialize<'de> for Plane {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::named(&String::deserialize(from)?).map_err(Error::custom)
    }
}

/// A plane reads one of its own levels.
impl<'de> DeserializeSeed<'de> for Plane {
    type Value = u8;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<u8, D::Error> {
        self.level(&String::deserialize(from)?).map_err(Error::custom)
    }
}

/// Each threat, and the lowest level of E that stops it.
pub(crate) const THREATS: [(&str, u8); 4] = [
    ("A query leaves out the tenant filter", 2),
    ("New code goes around the service's filter", 3),
    ("Injected SQL runs on the service's connection", 4),
    ("An attacker controls the service's process", 4),
];

/// Levels for some of the planes, written `{E: 3, P: 2}` or `E3 P2`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Levels(pub BTreeMap<Plane, u8>);

impl Levels {
    fn add(&mut self, plane: Plane, level: u8) -> Result<(), String> {
        self.0.insert(plane, level).map_or(Ok(()), |_| Err(format!("{plane} is given twice")))
    }

    fn schema(required: &[Plane]) -> Schema {
        let level = |plane: Plane| {
            let (top, name) = (plane.top(), plane.name());
            let schema = serde_json::json!({"description": name, "type": "integer", "minimum": 0, "maximum": top});
            (plane.to_string(), schema)
        };
        let properties: serde_json::Map<_, _> = Plane::ALL.into_iter().map(level).collect();
        json_schema!({"oneOf": [
            {"type": "object", "properties": properties, "required": required, "additionalProperties": false},
            {"type": "string", "pattern": "^(I[0-3]|[AEPR][0-4])( (I[0-3]|[AEPR][0-4]))*$"},
        ]})
    }
}

/// A plane that is left out is at 0.
impl Index<Plane> for Levels {
    type Output = u8;

    fn index(&self, plane: Plane) -> &u8 {
        self.0.get(&plane).unwrap_or(&0)
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().map(|(plane, level)| format!("{plane}{level}")).join(" ").fmt(f)
    }
}

impl<'de> Deserialize<'de> for Levels {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(LevelsVisitor)
    }
}

struct LevelsVisitor;

impl<'de> Visitor<'de> for LevelsVisitor {
    type Value = Levels;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("levels, such as { I: 1, A: 1, E: 1, P: 0, R: 0 } or I1 A1 E1 P0 R0")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Levels, E> {
        let mut levels = Levels::default();
        for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
            let plane = Plane::named(word.get(..1).unwrap_or(word)).map_err(E::custom)?;
            plane.level(word).and_then(|level| levels.add(plane, level)).map_err(E::custom)?;
        }
        Ok(levels)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Levels, M::Error> {
        let mut levels = Levels::default();
        while let Some(plane) = map.next_key()? {
            levels.add(plane, map.next_value_seed(plane)?).map_err(Error::custom)?;
        }
        Ok(levels)
    }
}

/// A level for every plane.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Levels")]
pub(crate) struct Vector(pub Levels);

impl TryFrom<Levels> for Vector {
    type Error = String;

    fn try_from(levels: Levels) -> Result<Self, String> {
        match Plane::ALL.iter().filter(|plane| !levels.0.contains_key(plane)).join(", ") {
            missing if missing.is_empty() => Ok(Self(levels)),
            missing => Err(format!("every plane needs a level, and none is given for {missing}")),
        }
    }
}

impl JsonSchema for Vector {
    fn schema_name() -> Cow<'static, str> {
        "Vector".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        Levels::schema(&Plane::ALL)
    }
}
