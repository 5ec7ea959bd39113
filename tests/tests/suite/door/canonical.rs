//! RFC 8785, against its authors' vectors.

use std::fs;

use ledger_core::json::{Json, JsonError, Numbers};
use ledger_tests::shared;
use serde_json::{Value, json};

fn canonical(text: &str, numbers: Numbers) -> Result<String, JsonError> {
    Ok(String::from_utf8(Json::parse(text)?.canonical(numbers)?).unwrap())
}

#[test]
fn the_published_documents() {
    let Some(vectors) = shared("vectors/jcs") else { return };
    let files: Vec<_> = fs::read_dir(vectors.join("input")).unwrap().map(Result::unwrap).collect();
    assert_eq!(files.len(), 6);
    for file in files {
        let expected = fs::read_to_string(vectors.join("output").join(file.file_name())).unwrap();
        assert_eq!(canonical(&fs::read_to_string(file.path()).unwrap(), Numbers::Round).unwrap(), expected);
        assert_eq!(canonical(&expected, Numbers::Refuse).unwrap(), expected);
    }
}

#[test]
fn the_published_numbers() {
    let Some(vectors) = shared("vectors/jcs/es6-numbers-10k.txt") else { return };
    let text = fs::read_to_string(vectors).unwrap();
    assert_eq!(text.lines().count(), 10_000);
    for (bits, expected) in text.lines().map(|line| line.split_once(',').unwrap()) {
        let value = f64::from_bits(u64::from_str_radix(bits, 16).unwrap());
        assert_eq!(canonical(&format!("{value:.20e}"), Numbers::Round).unwrap(), expected);
        assert_eq!(canonical(expected, Numbers::Refuse).unwrap(), expected);
    }
}

#[test]
fn a_number_may_change_its_spelling_but_not_its_value() {
    for (given, kept) in
        [("4.50", "4.5"), ("1E30", "1e+30"), ("-0.0", "0"), ("9007199254740992", "9007199254740992")]
    {
        assert_eq!(canonical(given, Numbers::Refuse).unwrap(), kept);
    }
    for given in ["9007199254740993", "1152921504606846976", "0.10000000000000001", "1e-400"] {
        assert!(matches!(canonical(given, Numbers::Refuse), Err(JsonError::Rounded { .. })), "{given}");
    }
    assert!(matches!(canonical("1e400", Numbers::Round), Err(JsonError::TooLarge(_))));
}

fn any_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
    let text = |rng: &mut fastrand::Rng| -> String {
        (0..rng.u8(..6))
            .map(|_| rng.choice("a\"\\/,:]} \n\u{1}é😀".chars().collect::<Vec<_>>()).unwrap())
            .collect()
    };
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => json!(rng.choice([None, Some(true), Some(false)])),
        1 => rng.i64(..).into(),
        2 => (rng.f64() * 1e30).into(),
        3 => text(rng).into(),
        4 => (0..rng.u8(..4)).map(|_| any_value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), any_value(rng, depth - 1))).collect(),
    }
}

#[test]
fn parsing_agrees_with_serde_json_on_any_text() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    for _ in 0..5000 {
        let mut text: Vec<_> = format!(" {:#}\r\n", any_value(&mut rng, 4)).chars().collect();
        if rng.bool() {
            let at = rng.usize(..text.len());
            text[at] = rng.choice(['"', '\\', ',', '[', '}', '0', ' ']).unwrap();
        }
        let text: String = text.into_iter().collect();
        match (Json::parse(&text), serde_json::from_str::<Value>(&text)) {
            (Ok(parsed), Ok(expected)) => {
                let mut written = Vec::new();
                parsed.write(&mut written);
                assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), expected, "{text}");
            }
            (Err(JsonError::DuplicateKey(_)), _) | (Err(_), Err(_)) => {}
            (Ok(_), Err(error)) if error.to_string().contains("out of range") => {}
            differing => panic!("{text}: {differing:?}"),
        }
    }
}
