//! Expands the rules of `grammar/`, whose README gives the notation.

use std::{
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

const FILES: [&str; 6] = [
    include_str!("grammar/context.txt"),
    include_str!("grammar/tables.txt"),
    include_str!("grammar/bodies.txt"),
    include_str!("grammar/entries.txt"),
    include_str!("grammar/rows.txt"),
    include_str!("grammar/statements.txt"),
];

static RULES: LazyLock<HashMap<&str, Vec<Form>>> = LazyLock::new(|| {
    let mut rules = HashMap::<_, Vec<Form>>::new();
    let mut rule = "";
    let lines = FILES.iter().flat_map(|file| file.lines());
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(more) = line.strip_prefix("    ") {
            let form = rules.get_mut(rule).unwrap().last_mut().unwrap();
            form.text.extend(["\n", more]);
        } else if let Some(form) = line.strip_prefix("  ") {
            rules.get_mut(rule).unwrap().push(Form::parse(form));
        } else {
            rule = line.strip_suffix(':').unwrap();
            assert!(rules.insert(rule, Vec::new()).is_none(), "`{rule}` is defined twice");
        }
    }
    rules
});

struct Form {
    name: &'static str,
    weight: usize,
    conditions: Vec<&'static str>,
    text: String,
}

impl Form {
    fn parse(line: &'static str) -> Self {
        let (head, text) = line.split_once(':').unwrap();
        let mut words = head.split(' ');
        let first = words.next().unwrap();
        let (name, weight) = first.split_once('*').unwrap_or((first, "1"));
        let (weight, text) = (weight.parse().unwrap(), text.trim_start().to_owned());
        Self { name, weight, conditions: words.collect(), text }
    }
}

#[derive(Clone)]
pub(super) struct Draw {
    random: fastrand::Rng,
    variables: HashMap<String, Vec<String>>,
    /// The slips to make, as places among all that are offered.
    slips: Vec<usize>,
    /// The weight of the slips offered so far.
    pub offered: usize,
    /// The forms taken where there was a choice, as `rule.form`.
    pub features: BTreeSet<String>,
}

impl Draw {
    pub(super) fn new(seed: u64, slips: Vec<usize>) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { random, variables: HashMap::new(), slips, offered: 0, features: BTreeSet::new() }
    }

    pub(super) fn values(&self, variable: &str) -> &[String] {
        self.variables.get(variable).map_or(&[], Vec::as_slice)
    }

    pub(super) fn expand(&mut self, text: &str) -> String {
        // The text so far, and then what each open brace holds so far.
        let mut open = vec![String::new()];
        for piece in text.split_inclusive(['{', '}']) {
            open.last_mut().unwrap().push_str(piece.trim_end_matches(['{', '}']));
            if piece.ends_with('{') {
                open.push(String::new());
            } else if piece.ends_with('}') {
                let value = self.evaluate(&open.pop().unwrap());
                open.last_mut().unwrap().push_str(&value);
            }
        }
        assert!(open.len() == 1, "a brace is left open in `{text}`");
        open.remove(0)
    }

    fn evaluate(&mut self, inside: &str) -> String {
        let end = inside.find(['=', '+', ' ', '?', '*']).unwrap_or(inside.len());
        let (name, rest) = inside.split_at(end);
        let (sign, rest) = rest.split_at(rest.len().min(1));
        let choices = || rest.split('|').map(str::to_owned).collect::<Vec<_>>();
        match (name, sign) {
            ("", "?") => return self.random.choice(choices()).unwrap(),
            ("", "*") => return self.values(rest).join("|"),
            ("", _) => {}
            ("N", _) => {
                let numbers = self.variables.entry("N".to_owned()).or_default();
                numbers.push(String::new());
                return numbers.len().to_string();
            }
            (_, "=") => drop(self.variables.insert(name.to_owned(), choices())),
            (_, "+") => self.variables.entry(name.to_owned()).or_default().extend(choices()),
            _ if name.starts_with(char::is_uppercase) => {
                let values = self.variables.get(name).unwrap_or_else(|| panic!("{name} is unset"));
                return self.random.choice(values).unwrap().clone();
            }
            _ => {
                let text = self.choose(name).text.replace("{_}", rest);
                return self.expand(&text);
            }
        }
        String::new()
    }

    fn choose(&mut self, rule: &str) -> &'static Form {
        let forms = RULES.get(rule).unwrap_or_else(|| panic!("no rule is named `{rule}`"));
        let fitting = forms.iter().filter(|form| form.conditions.iter().all(|it| self.holds(it)));
        let tickets = fitting.flat_map(|form| std::iter::repeat_n(form, form.weight));
        let (slips, sound): (Vec<_>, Vec<_>) = tickets.partition(|form| form.name.starts_with('!'));
        let mut places = self.slips.iter().filter_map(|place| place.checked_sub(self.offered));
        let slip = places.find_map(|place| slips.get(place).copied());
        self.offered += slips.len();
        let form = slip.or(self.random.choice(sound));
        let form = form.unwrap_or_else(|| panic!("no form of `{rule}` fits"));
        if forms.len() > 1 {
            self.features.insert(format!("{rule}.{}", form.name));
        }
        form
    }

    fn holds(&self, condition: &str) -> bool {
        if let Some(opposite) = condition.strip_prefix('-') {
            return !self.holds(opposite);
        }
        match condition.split_once('=') {
            Some((variable, value)) => self.values(variable) == [value],
            None => self.values(condition).iter().any(|value| !value.is_empty()),
        }
    }
}
