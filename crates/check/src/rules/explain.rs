//! A rule's explanation, cut from its section of the manual.

use std::{collections::HashMap, str::FromStr, sync::LazyLock};

use strum::IntoEnumIterator;

use super::Rule;

const MANUAL: &str = include_str!("../../rules.md");

impl Rule {
    /// Every rule, the most serious first.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::iter()
    }

    /// The whole explanation, as Markdown.
    pub fn explanation(self) -> &'static str {
        static SECTIONS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
            let sections = MANUAL.split("\n##");
            let sections = sections.filter_map(|own| own.strip_prefix("# ")?.split_once('\n'));
            sections.map(|(heading, text)| (heading.trim(), text.trim())).collect()
        });
        SECTIONS.get(&*self.to_string()).copied().unwrap_or_default()
    }

    /// What is wrong, in one sentence.
    pub fn summary(self) -> &'static str {
        self.explanation().lines().next().unwrap_or_default()
    }

    /// What to do about it, in one line.
    pub fn help(self) -> &'static str {
        self.explanation().lines().find_map(|line| line.strip_prefix("Fix: ")).unwrap_or_default()
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase().replace('_', "-");
        Self::all()
            .find(|rule| rule.to_string() == name)
            .ok_or_else(|| format!("there is no rule `{text}`; `partywall explain` lists them"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_explains_exactly_the_rules() {
        for rule in Rule::all() {
            assert!(rule.summary().ends_with('.') && rule.help().ends_with('.'), "{rule}");
        }
        assert_eq!(MANUAL.matches("\n### ").count(), Rule::all().count());
    }
}
