//! A cron expression in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use partywall_tenancy::limits::check_name;

use crate::{Error, Result};

pub(super) struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub(super) fn parse(cron: &str, zone: &str) -> Result<Self> {
        check_name("cron", cron)?;
        check_name("timezone", zone)?;
        // As Vixie cron has it: `30 2,14 * * *` names fixed times, and `5/10` is a step.
        let parser =
            CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.sloppy_ranges(true).build().parse(cron);
        let cron = cron
            .map_err(|error| Error::invalid(format!("`cron` is not a cron expression: {error}")))?;
        // These are files beside the zones, and differ from one machine to the next.
        let is_local = ["localtime", "posixrules"].iter().any(|it| zone.eq_ignore_ascii_case(it));
        let zone = TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown() && !is_local);
        let zone = zone.ok_or_else(|| {
            Error::invalid("`timezone` must be an IANA name, such as `Europe/Berlin`")
        })?;
        Ok(Self { cron, zone })
    }

    /// The first time after `time`, if there ever is one.
    pub(super) fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let next = self.cron.find_next_occurrence(&self.zoned(time)?, false);
        next.ok().map(|it| it.timestamp())
    }

    /// The last time from `due` up to `now`, and whether it passes over any.
    pub(super) fn latest(&self, due: Timestamp, now: Timestamp) -> (Timestamp, bool) {
        let missed = self.after(due).is_some_and(|next| next <= now);
        let last = || self.cron.find_previous_occurrence(&self.zoned(now)?, true).ok();
        (missed.then(last).flatten().map_or(due, |it| it.timestamp().max(due)), missed)
    }

    fn zoned(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(cron: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::parse(cron, "Europe/Berlin").unwrap();
        let all = std::iter::successors(from.parse().ok(), |time| schedule.after(*time));
        all.skip(1).take(count).map(|time| time.strftime("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_fixed_time_fires_once_on_the_days_that_the_clocks_change() {
        // In UTC. 02:30 does not occur on 29 March, and occurs twice on 25 October.
        assert_eq!(
            times("30 2 * * *", "2026-03-28T00:00Z", 3),
            ["28 01:30", "29 01:00", "30 00:30"]
        );
        assert_eq!(
            times("30 2 * * *", "2026-10-24T00:00Z", 3),
            ["24 00:30", "25 00:30", "26 01:30"]
        );
        assert_eq!(times("30 2,14 * * *", "2026-10-25T00:00Z", 2), ["25 00:30", "25 13:30"]);
        // Looking from within the repeated hour does not find the time again.
        assert_eq!(times("30 2 * * *", "2026-10-25T01:10Z", 1), ["26 01:30"]);
    }

    #[test]
    fn an_interval_keeps_its_pace_through_the_change() {
        assert_eq!(
            times("30 * * * *", "2026-03-29T00:00Z", 3),
            ["29 00:30", "29 01:30", "29 02:30"]
        );
        assert_eq!(
            times("30 * * * *", "2026-10-25T00:00Z", 3),
            ["25 00:30", "25 01:30", "25 02:30"]
        );
    }

    #[test]
    fn of_the_times_that_were_missed_the_last_is_taken() {
        let at = |text: &str| text.parse::<Timestamp>().unwrap();
        let (nightly, due) =
            (Schedule::parse("0 2 * * *", "utc").unwrap(), at("2026-05-01T02:00Z"));
        assert_eq!(nightly.latest(due, at("2026-05-01T23:00Z")), (due, false));
        assert_eq!(
            nightly.latest(due, at("2026-05-04T02:00:00.5Z")),
            (at("2026-05-04T02:00Z"), true)
        );
    }
}
