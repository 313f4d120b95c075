//! W3C trace context. We carry a caller's `traceparent`, and start no span of our own.

/// The header's value in version 00, if it is valid. The standard has a receiver ignore one that is not.
pub fn traceparent(header: &str) -> Option<String> {
    let parts: Vec<&str> = header.trim().splitn(5, '-').collect();
    let [version, trace, parent, flags, ref later @ ..] = parts[..] else { return None };
    let is_hex = |part: &str, digits| {
        part.len() == digits && part.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |part: &str, digits| is_hex(part, digits) && part.bytes().any(|it| it != b'0');
    let is_known = is_hex(version, 2) && version != "ff" && (version != "00" || later.is_empty());
    (is_known && is_id(trace, 32) && is_id(parent, 16) && is_hex(flags, 2))
        .then(|| format!("00-{trace}-{parent}-{flags}"))
}

#[cfg(test)]
mod tests {
    use super::traceparent;

    const IDS: &str = "4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7";

    #[test]
    fn only_a_valid_header_is_carried() {
        let valid = format!("00-{IDS}-01");
        assert_eq!(traceparent(&valid), Some(valid.clone()));
        assert_eq!(traceparent(&format!("07-{IDS}-01-more")), Some(valid.clone()));
        let zeros = format!("00-{}-00f067aa0ba902b7-01", "0".repeat(32));
        for wrong in [format!("ff-{IDS}-01"), format!("{valid}-x"), valid.to_uppercase(), zeros] {
            assert_eq!(traceparent(&wrong), None, "{wrong}");
        }
    }
}
