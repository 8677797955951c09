use proptest::array::uniform3;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{evaluate, properties};
use crate::{Filter, FilterKind, Properties};

const NAMES: [&str; 3] = ["a", "b", "c"];
/// An empty value is an absent property.
const VALUES: [&str; 9] = ["", "", "-1", "0", "1", "1.5", "2", "true", "x1"];
const FRAGMENTS: &str =
    "a b ( ) ( ) NOT AND OR IS NULL IN BETWEEN CONTAINS TRUE = <> < >= + - , ' 'x' '' 0 1 1. .5 e L . /* */ -- é ||";

/// The model's truth values are ordered, so that `AND` is the minimum and `OR` the maximum.
const FALSE: u8 = 0;
const UNKNOWN: u8 = 1;
const TRUE: u8 = 2;

#[derive(Clone, Debug)]
enum Model {
    Compare(usize, &'static str, i8),
    Between(usize, i8, i8),
    In(usize, Vec<&'static str>),
    Contains(usize),
    IsNull(usize),
    Bare(usize),
    Not(Box<Model>),
    And(Vec<Model>),
    Or(Vec<Model>),
}

impl Model {
    /// Parentheses appear only where precedence needs them.
    fn text(&self, binding_min: u8) -> String {
        let join =
            |terms: &[Self], binding, word| terms.iter().map(|term| term.text(binding)).collect::<Vec<_>>().join(word);
        let (binding, text) = match self {
            Self::Or(terms) => (0, join(terms, 0, " OR ")),
            Self::And(terms) => (1, join(terms, 1, " and ")),
            Self::Not(term) => (2, format!("NOT {}", term.text(2))),
            Self::Compare(name, operator, number) => (2, format!("{}{operator}{number}", NAMES[*name])),
            Self::Between(name, low, high) => (2, format!("{} BETWEEN {low} AND {high}", NAMES[*name])),
            Self::In(name, list) => (2, format!("{} IN ('{}')", NAMES[*name], list.join("','"))),
            Self::Contains(name) => (2, format!("{} CONTAINS '1'", NAMES[*name])),
            Self::IsNull(name) => (2, format!("{} IS NULL", NAMES[*name])),
            Self::Bare(name) => (2, NAMES[*name].to_owned()),
        };
        if binding < binding_min { format!("({text})") } else { text }
    }

    fn truth(&self, values: [&str; 3]) -> u8 {
        let text = |name: &usize| Some(values[*name]).filter(|value| !value.is_empty());
        let number = |name: &usize| values[*name].parse::<f64>().ok();
        let truth = match self {
            Self::Or(terms) => return terms.iter().map(|term| term.truth(values)).fold(FALSE, u8::max),
            Self::And(terms) => return terms.iter().map(|term| term.truth(values)).fold(TRUE, u8::min),
            Self::Not(term) => return TRUE - term.truth(values),
            Self::Compare(name, operator, right) => number(name).map(|left| match left - f64::from(*right) {
                0.0 => operator.contains('='),
                ..0.0 => operator.contains('<'),
                _ => operator.contains('>'),
            }),
            Self::Between(name, low, high) => number(name).map(|n| (f64::from(*low)..=f64::from(*high)).contains(&n)),
            Self::In(name, list) => text(name).map(|value| list.contains(&value)),
            Self::Contains(name) => Some(values[*name].contains('1')),
            Self::IsNull(name) => Some(text(name).is_none()),
            Self::Bare(name) => text(name).map(|value| value == "true"),
        };
        rank(truth)
    }
}

fn rank(truth: Option<bool>) -> u8 {
    truth.map_or(UNKNOWN, |truth| if truth { TRUE } else { FALSE })
}

fn models() -> impl Strategy<Value = Model> {
    let name = || 0..NAMES.len();
    let operators = select(&["=", "<>", "<", "<=", ">", ">="]);
    let leaf = prop_oneof![
        3 => (name(), operators, -1..3i8).prop_map(|(name, operator, number)| Model::Compare(name, operator, number)),
        1 => (name(), -1..2i8, 0..3i8).prop_map(|(name, low, span)| Model::Between(name, low, low + span)),
        1 => (name(), vec(select(&VALUES), 1..4)).prop_map(|(name, list)| Model::In(name, list)),
        1 => name().prop_map(Model::Contains),
        1 => name().prop_map(Model::IsNull),
        1 => name().prop_map(Model::Bare),
    ];
    leaf.prop_recursive(5, 32, 3, |term| {
        prop_oneof![
            term.clone().prop_map(|term| Model::Not(Box::new(term))),
            vec(term.clone(), 2..4).prop_map(Model::And),
            vec(term, 2..4).prop_map(Model::Or),
        ]
    })
}

/// Pieces of the language get further into the parser than random characters do.
fn near_misses() -> impl Strategy<Value = String> {
    let fragments = select(FRAGMENTS.split(' ').collect::<Vec<_>>());
    vec((fragments, select(&["", " ", " "])), 0..10)
        .prop_map(|pieces| pieces.into_iter().flat_map(<[&str; 2]>::from).collect())
}

fn config() -> ProptestConfig {
    ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(92), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn random_trees_agree_with_the_model(model in models(), values in uniform3(select(&VALUES))) {
        let expression = model.text(0);
        let properties: Properties = NAMES.into_iter().zip(values).collect();
        prop_assert_eq!(rank(evaluate(&expression, &properties)), model.truth(values), "{}", expression);
    }

    #[test]
    fn no_expression_panics(expression in prop_oneof![1 => any::<String>(), 3 => near_misses()]) {
        for kind in [FilterKind::Tag, FilterKind::Sql] {
            match Filter::parse(kind, &expression) {
                Ok(filter) => _ = filter.matches(&properties("a=1 TAGS=a")),
                Err(error) => prop_assert!(error.to_string().contains(" is invalid")),
            }
        }
    }

    #[test]
    fn no_property_panics(a in prop_oneof![any::<String>(), "[-+]?[0-9]{0,45}[.eEfd]?[0-9]{0,4}"], b: String) {
        let properties = Properties::from_iter([("a", &*a), ("b", &*b)]);
        for expression in ["a > b", "-a = 1", "a <= 1.5", "a", "a ENDSWITH 'é'"] {
            evaluate(expression, &properties);
        }
    }
}
