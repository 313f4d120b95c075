//! Shuffles a schema's statements, keeping the order of those that depend on each other.

use std::collections::HashSet;

use itertools::Itertools;

struct Statement<'a> {
    text: &'a str,
    /// The relations and functions that it names.
    names: HashSet<&'a str>,
    /// Those that no earlier statement names.
    introduces: HashSet<&'a str>,
}

impl Statement<'_> {
    /// One that names no object, such as a role or a grant on a whole schema, stays where it is.
    fn must_precede(&self, later: &Self) -> bool {
        let only_adds = |it: &Self| it.text.starts_with("CREATE") || it.text.starts_with("GRANT");
        let held = if only_adds(self) && only_adds(later) { &self.introduces } else { &self.names };
        self.names.is_empty() || later.names.is_empty() || !held.is_disjoint(&later.names)
    }
}

pub(super) fn apply(schema: &str, objects: &[String], random: &mut fastrand::Rng) -> String {
    let mut known = HashSet::new();
    let texts = pg_query::split_with_parser(schema).unwrap().into_iter().map(str::trim);
    let statements = texts.map(|text| {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let names: HashSet<_> = words.filter(|word| objects.iter().any(|it| it == word)).collect();
        let introduces = names.iter().copied().filter(|name| known.insert(*name)).collect();
        Statement { text, names, introduces }
    });
    let mut left = statements.collect_vec();
    let (mut shuffled, mut moved) = (String::new(), false);
    while !left.is_empty() {
        let is_ready =
            |&place: &usize| !left[..place].iter().any(|it| it.must_precede(&left[place]));
        let place = random.choice((0..left.len()).filter(is_ready).collect_vec()).unwrap();
        moved |= place > 0;
        shuffled.extend([left.remove(place).text, ";\n"]);
    }
    if moved { shuffled } else { schema.to_owned() }
}
