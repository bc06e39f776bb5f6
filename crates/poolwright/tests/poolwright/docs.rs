//! The manual keeps up with the product.

use model::Code;

use crate::command::{read, run};

#[test]
fn the_readme_shows_what_plan_prints() {
    let outcome = run(&["plan", "-f", "examples/incidents"], "");
    assert!(outcome.status == 0 && read("README.md").contains(&outcome.stdout), "{}", outcome.stdout);
}

#[test]
fn every_reason_code_is_explained() {
    let page = read("docs/reason-codes.md");
    let missing: Vec<_> = Code::ALL.iter().filter(|code| !page.contains(&format!("`{code}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn the_catalogue_is_listed_with_its_prices() {
    let page = read("docs/resources.md");
    for name in model::catalogue::built_in_names() {
        let price = model::catalogue::find(name, &[]).unwrap().hourly_price.unwrap();
        assert!(page.contains(&format!("{name} ({price})")), "{name}");
    }
}

#[test]
fn every_setting_is_explained() {
    let page = read("docs/resources.md");
    for definition in &objects::crd::definitions()[..2] {
        let spec = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        for field in spec["properties"].as_object().unwrap().keys() {
            assert!(page.contains(&format!("`{field}`")), "{field}");
        }
    }
}
