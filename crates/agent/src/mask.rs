//! Takes credentials out of a task's error, which often quotes the address that a call failed on.
//!
//! The Python client does the same with its worker's environment, which the agent cannot see.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::sync::LazyLock;

use partywall_tenancy::limits::TEXT_BYTES;
use regex::Regex;

use crate::secret::Secret;

const MASK: &str = "***";
/// A shorter value, or a switch, would be found in text that does not quote it.
const SHORTEST_SECRET: usize = 4;
const SWITCHES: [&str; 3] = ["true", "false", "none"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)SECRET|PASSW|PASSPHRASE|CREDENTIAL|(TOKEN|KEY|PASS|AUTH|DSN|_PWD|_PW)S?(_|$)")
});
static PLACE_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)_(FILE|PATH|DIR|SOCK)$"));
/// Up to the last `@`, since a password may hold one, or a `/`.
static USER_INFO: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(://)(?:[^\s/?#@:]*:\S*|[^\s/?#]+)@"));
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i)((?:[?&;][\w.-]*(?:key|token|secret|pass|pwd|auth|authorization|credential|sig|signature)|passw(?:or)?d)=)(?:'[^']*'|"[^"]*"|[^\s&'"]+)"#,
    )
});

pub(crate) struct Mask {
    /// The longest first, since one may hold another.
    secrets: Vec<Secret>,
}

impl Mask {
    pub(crate) fn new(
        environment: impl Iterator<Item = (OsString, OsString)>,
        token: Option<&Secret>,
    ) -> Self {
        let is_secret = |name: &str| SECRET_NAME.is_match(name) && !PLACE_NAME.is_match(name);
        let values = environment.filter(|(name, _)| is_secret(&name.to_string_lossy()));
        let values =
            values.map(|(_, value)| Secret::from(value.to_string_lossy().trim().to_owned()));
        let mut secrets: Vec<_> = values.chain(token.cloned()).collect();
        secrets.retain(|secret| {
            secret.expose().len() >= SHORTEST_SECRET
                && !SWITCHES.contains(&&*secret.expose().to_lowercase())
        });
        secrets.sort_by_key(|secret| Reverse(secret.expose().len()));
        Self { secrets }
    }

    pub(crate) fn apply(&self, text: &str) -> String {
        let text =
            self.secrets.iter().fold(text.to_owned(), |text, it| text.replace(it.expose(), MASK));
        let text = USER_INFO.replace_all(&text, format!("${{1}}{MASK}@"));
        let text = PARAMETER.replace_all(&text, format!("${{1}}{MASK}"));
        text[..text.floor_char_boundary(TEXT_BYTES)].to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        let environment = [
            ("STRIPE_API_KEY", "sk_live_1"),
            ("PGPASSWORD", "tiger"),
            ("PWD", "/srv"),
            ("TOKEN_FILE", "/srv"),
        ];
        let mask = Mask::new(environment.into_iter().map(|(k, v)| (k.into(), v.into())), None);
        for (text, masked) in [
            ("postgres://app:p@s/s@db:5432/x refused", "postgres://***@db:5432/x refused"),
            ("https://ghp_1@host/a and redis://:pw@r", "https://***@host/a and redis://***@r"),
            (
                "GET /pay?id=7&api_key=abc&X-Amz-Signature=f0 x",
                "GET /pay?id=7&api_key=***&X-Amz-Signature=*** x",
            ),
            ("host=db password='a b' user=app", "host=db password=*** user=app"),
            ("bad key sk_live_1 or tiger in /srv", "bad key *** or *** in /srv"),
            ("https://host/users/ada@example.com", "https://host/users/ada@example.com"),
        ] {
            assert_eq!(mask.apply(text), masked);
        }
    }
}
