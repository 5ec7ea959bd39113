//! The published vectors for RFC 6962 and signed notes, and Go's own implementation of both.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use ledger_core::key::SigningKey;
use ledger_core::store::BookOptions;
use ledger_core::tree::Checkpoint;
use ledger_core::tree::merkle::{self, Tree};
use ledger_core::tree::note::{self, Note};
use ledger_core::{Hash, PublicKey};
use ledger_tests::{CommandExt, need, shared, skip};
use serde_json::Value;

use super::{check, prove, six_minutes};
use crate::verify_fixture::Machine;

fn json(folder: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(folder.join(name)).unwrap()).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn from_hex(list: &Value) -> Vec<Hash> {
    serde_json::from_value(list.clone()).unwrap()
}

/// `None` for a hash of the wrong length, which no file of ours can hold.
fn from_base64(text: &Value) -> Option<Hash> {
    Some(Hash(BASE64_STANDARD.decode(text.as_str()?).ok()?.try_into().ok()?))
}

#[test]
fn the_tree_of_eight_has_the_published_roots_and_proofs() {
    let Some(folder) = shared("vectors/rfc6962") else { return };
    let vectors = json(&folder, "tree8.json");
    let data = |hex: &str| {
        (0..hex.len() / 2).map(|at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap()).collect()
    };
    let leaves: Vec<Vec<u8>> =
        items(&vectors["leaves"]).iter().map(|hex| data(hex.as_str().unwrap())).collect();
    let leaves: Vec<_> = leaves.iter().map(|data| merkle::leaf(data)).collect();
    assert_eq!(leaves, from_hex(&vectors["leaf_hashes"]));

    let (mut tree, roots) = (Tree::default(), from_hex(&vectors["roots_by_size"]));
    assert_eq!(tree.root(), roots[0]);
    for (&leaf, &root) in leaves.iter().zip(&roots[1..]) {
        tree.push(leaf);
        assert_eq!(tree.root(), root);
    }

    let known = |cuts: &[u64]| merkle::subtrees(0, &mut leaves.clone(), cuts);
    assert_eq!([items(&vectors["inclusion"]).len(), items(&vectors["consistency"]).len()], [36; 2]);
    for case in items(&vectors["inclusion"]) {
        let [index, size] = ["index", "size"].map(|name| case[name].as_u64().unwrap());
        assert_eq!(
            merkle::prove_inclusion(&known(&[index, index + 1, size]), index, size),
            Some(from_hex(&case["proof"]))
        );
    }
    for case in items(&vectors["consistency"]) {
        let [old, size] = ["old_size", "new_size"].map(|name| case[name].as_u64().unwrap());
        assert_eq!(
            merkle::prove_consistency(&known(&[old, size]), old, size),
            Some(from_hex(&case["proof"]))
        );
    }
}

#[test]
fn good_and_bad_proofs_get_the_published_verdicts() {
    let Some(folder) = shared("vectors/rfc6962") else { return };
    let proof = |case: &Value| items(&case["proof"]).iter().map(from_base64).collect::<Option<Vec<_>>>();
    let included = |case: &Value| {
        let (leaf, root) = (from_base64(&case["leafHash"])?, from_base64(&case["root"])?);
        Some(merkle::check_inclusion(
            &proof(case)?,
            case["leafIdx"].as_u64()?,
            leaf,
            case["treeSize"].as_u64()?,
            root,
        ))
    };
    let consistent = |case: &Value| {
        let (old_root, root) = (from_base64(&case["root1"])?, from_base64(&case["root2"])?);
        Some(merkle::check_consistency(
            &proof(case)?,
            case["size1"].as_u64()?,
            old_root,
            case["size2"].as_u64()?,
            root,
        ))
    };
    type Check<'a> = &'a dyn Fn(&Value) -> Option<bool>;
    let checks: [(_, Check); 2] = [("inclusion.json", &included), ("consistency.json", &consistent)];
    for (file, check) in checks {
        let cases = json(&folder, file);
        assert_eq!(items(&cases).len(), 98);
        // This one is valid with roots of 12 bytes.
        let fits = |case: &&Value| case["file"] != "additional/sizes-are-equal-one-and-proof-is-empty.json";
        for case in items(&cases).iter().filter(fits) {
            assert_eq!(check(case) != Some(true), case["wantErr"], "{file}: {}", case["file"]);
        }
    }
}

#[test]
fn the_published_notes_parse_verify_and_are_signed_alike() {
    let Some(folder) = shared("vectors/signed-note") else { return };
    let expected = json(&folder, "expected.json");
    assert_eq!(expected.as_object().unwrap().len(), 4);
    for (file, expected) in expected.as_object().unwrap() {
        let text = fs::read_to_string(folder.join(file)).unwrap();
        let note = Note::parse(&text).unwrap();
        let described = |(name, bytes): &(&str, Vec<u8>)| {
            let id = format!("{:08x}", u32::from_be_bytes(*bytes.first_chunk().unwrap()));
            serde_json::json!({"name": name, "key_id": id, "decoded_bytes": bytes.len()})
        };
        assert_eq!(note.signatures.iter().map(described).collect::<Value>(), expected["signatures"]);
        assert!(expected.get("text").is_none_or(|text| text == note.text));

        if let Some(vkey) = expected["vkey"].as_str() {
            let [name, _, typed] = vkey.splitn(3, '+').collect::<Vec<_>>()[..] else { panic!("{vkey}") };
            let key = PublicKey::from_bytes(BASE64_STANDARD.decode(typed).unwrap()[1..].try_into().unwrap())
                .unwrap();
            assert!(note::verifier_key(name, &key) == vkey && note.is_signed_by(name, &key));
            assert!(
                !note.is_signed_by("other", &key)
                    && !Note::parse(&format!("x{text}")).unwrap().is_signed_by(name, &key)
            );
            if let Some(seed) = expected["public_test_seed_hex"].as_str() {
                assert!(text.starts_with(&note::sign(
                    note.text,
                    name,
                    &SigningKey::from_seed(&seed.parse::<Hash>().unwrap().0)
                )));
            }
        }
        if let Some(root) = expected.get("root_hex") {
            let Checkpoint { origin, size, root: ours, .. } = text.parse().unwrap();
            assert!(expected["origin"] == origin && expected["size"] == size && *root == ours.to_string());
        }
    }
}

#[test]
fn go_accepts_our_checkpoints_and_proofs_and_no_edited_one() {
    const GOPATH: &str = "/usr/share/gocode";
    need!("go");
    if !Path::new(GOPATH).join("src/golang.org/x/mod").exists() {
        return skip("golang-golang-x-mod-dev is not installed");
    }
    let machine = Machine::new();
    let (source, program) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("go/check_proof.go"), machine.path("check"));
    let mut go = Command::new("go");
    go.envs([("GO111MODULE", "off"), ("GOPATH", GOPATH)]).env("GOCACHE", machine.path("cache"));
    go.args(["build", "-o"]).arg(&program).arg(source).run().success();

    six_minutes(&machine, BookOptions::default());
    machine.ledger("a.ledger", machine.options());
    for (path, conn) in [("book", "1"), ("book", "7"), ("book", "12"), ("a.ledger", "5")] {
        let proof = prove(&machine, path, &["--conn", conn]).success().stdout;
        let ours = check(&proof, &machine.key(), &["--json"]).success().json();
        let go = |proof: &str| {
            Command::new(&program)
                .arg(ours["entries"][0]["verifier_key"].as_str().unwrap())
                .run_with_input(proof.as_bytes())
        };
        let events: Vec<_> = items(&ours["entries"]).iter().map(|entry| entry["event"].clone()).collect();
        assert_eq!(go(&proof).success().json_lines(), events);
        let index = &ours["entries"][0]["index"];
        go(&proof.replacen(&format!("index {index}\n"), "index 0\n", 1)).code(1);
        go(&proof.replacen("\n\nvpnw/", "\n\nvpnw/x", 1)).code(1);
    }
}
