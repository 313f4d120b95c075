//! What keeps a browser safe: headers, cookies, the refusal of other sites' posts, and the two assets.

use std::sync::LazyLock;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::header::{self, CACHE_CONTROL, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use maud::{Markup, html};
use url::{Url, form_urlencoded};

use crate::http::FORM_BYTES;
use crate::record::digest;
use crate::{Error, Result};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; \
    form-action 'self'; frame-ancestors 'none'; base-uri 'none'; require-trusted-types-for 'script'";
const FORM_TOKEN: &str = "form_token";
const LONGEST_PATH: usize = 1024;

/// A file whose address changes with its text, so that browsers may keep it for good.
pub(super) struct Asset {
    pub(super) path: String,
    content_type: &'static str,
    text: String,
}

pub(super) static STYLES: LazyLock<Asset> = LazyLock::new(|| {
    let text = [partywall_page::STYLESHEET, include_str!("console.css")].concat();
    Asset::new("css", "text/css; charset=utf-8", text)
});
pub(super) static SCRIPT: LazyLock<Asset> = LazyLock::new(|| {
    Asset::new("js", "text/javascript; charset=utf-8", include_str!("live.js").to_owned())
});

impl Asset {
    fn new(extension: &str, content_type: &'static str, text: String) -> Self {
        let version = hex::encode(&digest(text.as_bytes())[..6]);
        Self { path: format!("/console/assets/console.{extension}?{version}"), content_type, text }
    }
}

/// Adds the assets to a listener's pages, and the protective headers to both.
pub(super) fn protect<S: Clone + Send + Sync + 'static>(mut pages: Router<S>) -> Router<S> {
    for asset in [&*STYLES, &*SCRIPT] {
        let headers =
            [(CONTENT_TYPE, asset.content_type), (CACHE_CONTROL, "max-age=31536000, immutable")];
        let path = asset.path.split('?').next().unwrap_or_default();
        pages = pages.route(path, get(async move || (headers, asset.text.as_str())));
    }
    pages.route_layer(map_response(async |mut response: Response| {
        for (name, value) in [
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
            (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
            (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
            (CACHE_CONTROL, "no-store"),
        ] {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        response
    }))
}

/// One cookie: HttpOnly, SameSite, and over HTTPS also Secure and held to its host.
pub(super) struct Slot {
    name: String,
    path: &'static str,
    secure: bool,
}

impl Slot {
    /// Browsers share cookies between a host's ports, so the name carries that of `site`.
    pub(super) fn new(name: &str, path: &'static str, site: &Url) -> Self {
        let secure = site.scheme() == "https";
        let (prefix, path) = if secure { ("__Host-", "/") } else { ("", path) };
        let port = site.port().map(|port| format!("-{port}")).unwrap_or_default();
        Self { name: format!("{prefix}partywall-{name}{port}"), path, secure }
    }

    pub(super) fn read(&self, headers: &HeaderMap) -> Option<String> {
        CookieJar::from_headers(headers).get(&self.name).map(|cookie| cookie.value().to_owned())
    }

    pub(super) fn set(&self, jar: CookieJar, value: String, seconds: i32) -> CookieJar {
        let lifetime = std::time::Duration::from_secs(seconds.unsigned_abs().into());
        let cookie = Cookie::build((self.name.clone(), value))
            .path(self.path)
            .http_only(true)
            .secure(self.secure)
            // Lax, since people arrive from their identity provider and by links in messages.
            .same_site(SameSite::Lax)
            .max_age(lifetime.try_into().unwrap_or_default());
        jar.add(cookie)
    }

    /// Keeps the page that a visitor was after, for a sign-in link that is opened soon.
    pub(super) fn keep_wanted(&self, request: &Parts) -> CookieJar {
        let wanted = wanted(request).filter(|path| path.len() <= LONGEST_PATH);
        wanted
            .into_iter()
            .fold(CookieJar::new(), |jar, path| self.set(jar, path, super::LINK_SECONDS))
    }

    /// Goes to the page that was kept, once.
    pub(super) fn land(&self, mut jar: CookieJar, home: &str, request: &Parts) -> Response {
        let wanted = self.read(&request.headers);
        if wanted.is_some() {
            jar = self.clear(jar);
        }
        (jar, Redirect::to(landing(home, wanted.as_deref()))).into_response()
    }

    pub(super) fn clear(&self, jar: CookieJar) -> CookieJar {
        self.set(jar, String::new(), 0)
    }
}

/// 160 random bits.
pub(super) fn secret() -> String {
    hex::encode(rand::random::<[u8; 20]>())
}

/// A value that only a holder of every part can compute.
pub(super) fn derive(parts: &[&str]) -> String {
    let digests: Vec<u8> = parts.iter().flat_map(|part| digest(part.as_bytes())).collect();
    hex::encode(digest(&digests))
}

/// The host and port that the browser asked for.
pub(super) fn host(request: &Parts) -> Option<&str> {
    let named = request.uri.authority().map(|authority| authority.as_str());
    named.or_else(|| text(&request.headers, HOST))
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Whether the browser says that a page of another origin sent the request.
fn is_from_elsewhere(request: &Parts) -> bool {
    match (text(&request.headers, "sec-fetch-site"), text(&request.headers, ORIGIN)) {
        (Some(site), _) => !["same-origin", "none"].contains(&site),
        (None, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, origin)| Some(origin) != host(request))
        }
        (None, None) => false,
    }
}

pub(super) fn refuse_other_sites(request: &Parts) -> Result<()> {
    if is_from_elsewhere(request) {
        return Err(Error::forbidden("this form was sent from another site, so nothing was done"));
    }
    Ok(())
}

/// Whether a person asked for this, and not a preview, a prefetch or a page that wants them signed in as somebody else.
pub(super) fn is_deliberate(request: &Parts) -> bool {
    request.method != Method::HEAD
        && !request.headers.contains_key("sec-purpose")
        && !is_from_elsewhere(request)
}

/// What each form of a session carries, and no other site can know.
#[derive(Clone)]
pub(super) struct FormToken(String);

impl FormToken {
    pub(super) fn of(session: &str) -> Self {
        Self(derive(&[FORM_TOKEN, session]))
    }

    pub(super) fn field(&self) -> Markup {
        html! { input type="hidden" name=(FORM_TOKEN) value=(self.0); }
    }

    /// Lets a request that can change something through only from our own pages.
    pub(super) async fn admit(&self, request: Parts, body: Body) -> Result<Request> {
        if request.method.is_safe() {
            return Ok(Request::from_parts(request, body));
        }
        refuse_other_sites(&request)?;
        let form = to_bytes(body, FORM_BYTES).await.map_err(|_| {
            let detail = format!("a form is at most {FORM_BYTES} bytes");
            Error::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", detail)
        })?;
        // Digests are compared, so the time taken says nothing about the token.
        let expected = digest(self.0.as_bytes());
        if !form_urlencoded::parse(&form)
            .any(|(name, value)| name == FORM_TOKEN && digest(value.as_bytes()) == expected)
        {
            return Err(Error::forbidden(
                "this form is not of your present session, so nothing was done; load the page again",
            ));
        }
        Ok(Request::from_parts(request, form.into()))
    }
}

/// Where to go after signing in: `wanted` if it is a page below `home`, and never another site.
pub(super) fn landing<'a>(home: &'a str, wanted: Option<&'a str>) -> &'a str {
    let is_ours = |path: &&str| {
        path.strip_prefix(home).is_some_and(|rest| rest.starts_with('/'))
            && path.len() <= LONGEST_PATH
            && path.bytes().all(|byte| byte.is_ascii_graphic())
    };
    wanted.filter(is_ours).unwrap_or(home)
}

/// The page that a visitor who must first sign in was after.
pub(super) fn wanted(request: &Parts) -> Option<String> {
    request.uri.path_and_query().filter(|_| request.method.is_safe()).map(ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::landing;

    #[test]
    fn a_sign_in_lands_only_on_our_own_pages() {
        assert_eq!(landing("/console", Some("/console/audit?actor=a")), "/console/audit?actor=a");
        for other in
            ["//other.test/console/", "https://other.test", "/consoles", "/console/\r\nX: y"]
        {
            assert_eq!(landing("/console", Some(other)), "/console");
        }
    }
}
