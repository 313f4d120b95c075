//! The scope keys. The tenant is the outer key, and a business instance means nothing without it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Invalid;

/// The `tenant_id` of rows that every tenant shares. No tenant has it.
pub const PLATFORM: &str = "platform";

const MAX_BYTES: usize = 128;

fn check(field: &'static str, text: &str) -> Result<(), Invalid> {
    let well_formed = text.len() <= MAX_BYTES
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-:.".contains(&byte));
    if !well_formed {
        let rule = format!(
            "must be 1 to {MAX_BYTES} ASCII letters, digits or `_-:.`, and start with a letter or digit"
        );
        return Err(Invalid::new(field, rule));
    }
    if text.eq_ignore_ascii_case(PLATFORM) {
        return Err(Invalid::new(field, "must not be `platform`, which marks shared rows"));
    }
    Ok(())
}

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident, $field:literal, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(try_from = "String")]
        #[schema(value_type = String, pattern = "^[A-Za-z0-9][A-Za-z0-9_:.-]{0,127}$")]
        pub struct $name(Arc<str>);

        impl $name {
            #[doc = concat!("A new identifier: `", $prefix, "` and a UUIDv7.")]
            pub fn generate() -> Self {
                Self(format!(concat!($prefix, "{}"), Uuid::now_v7().simple()).into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                check($field, text).map(|()| Self(text.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

identifier!(
    /// A tenant: opaque, immutable, never reused and never `platform`.
    TenantId, "tenant_id", "ten_"
);
identifier!(
    /// A business instance, unique within its tenant.
    InstanceId, "business_instance_id", "bi_"
);

/// What a credential reaches: one tenant, and perhaps only a part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Scope {
    pub tenant_id: TenantId,
    /// The one business instance that it reaches, or none for all.
    pub business_instance_id: Option<InstanceId>,
    /// The domain packs that it reaches, or none for all.
    pub domain_packs: Option<Vec<String>>,
}

impl Scope {
    /// Whether it reaches only a part of its tenant.
    pub fn is_narrowed(&self) -> bool {
        self.business_instance_id.is_some() || self.domain_packs.is_some()
    }
}

impl From<TenantId> for Scope {
    fn from(tenant_id: TenantId) -> Self {
        Self { tenant_id, business_instance_id: None, domain_packs: None }
    }
}

/// A key of a cache, queue or notification. It cannot be made without a tenant, which leads it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantKey<K = ()>(TenantId, K);

impl TenantId {
    /// `key`, within this tenant.
    pub fn key<K>(&self, key: K) -> TenantKey<K> {
        TenantKey(self.clone(), key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn given_and_generated_identifiers_are_accepted() {
        for text in ["tenant:enterprise:acme", "a", TenantId::generate().as_str()] {
            assert_eq!(text.parse::<TenantId>().unwrap().as_str(), text);
        }
    }

    #[test]
    fn malformed_and_reserved_identifiers_are_refused_also_in_json() {
        for text in
            ["", "platform", "Platform", " a", "a b", "a'b", "a/b", "-a", "é", &"a".repeat(129)]
        {
            assert!(text.parse::<TenantId>().is_err(), "{text:?}");
            assert!(serde_json::from_value::<TenantId>(text.into()).is_err(), "{text:?}");
        }
    }
}
