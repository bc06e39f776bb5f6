//! `--set`, in Helm's spelling: commas between settings, dots between keys, `{a,b}` for a list, `\` to escape.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

/// The parts keep their escapes.
fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start, mut is_escaped, mut depth) = (Vec::new(), 0, false, 0);
    for (at, letter) in text.char_indices() {
        match letter {
            _ if is_escaped => {}
            '{' => depth += 1,
            '}' => depth -= 1,
            _ if letter == separator && depth == 0 => parts.push(&text[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
        is_escaped = letter == '\\' && !is_escaped;
    }
    parts.push(&text[start..]);
    parts
}

fn unescaped(text: &str) -> String {
    Vec::from_iter(text.split("\\\\").map(|part| part.replace('\\', ""))).join("\\")
}

/// Each setting as a document of values. `values` tells which are text.
pub(super) fn parse(flag: &str, values: &Value) -> Result<Vec<Value>> {
    let documents = split(flag, ',').into_iter().map(|setting| {
        let (path, text) = setting.split_once('=').with_context(|| format!("write --set {setting}=VALUE"))?;
        ensure!(!path.contains('['), "--set {path}: give the whole list, like extraArgs={{a,b}}, or use -f");
        let keys = Vec::from_iter(split(path, '.').into_iter().map(unescaped));
        let is_label =
            ["nodeSelector.", "podAnnotations.", "monitoring.labels."].iter().any(|map| path.starts_with(map));
        let depth = if path.starts_with("monitoring") { 3 } else { 2 };
        ensure!(!is_label || keys.len() == depth, "--set {path}: write each dot within a key as \\.");
        let is_text = is_label || keys.iter().fold(values, |parent, key| &parent[key]).is_string();
        let list = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        let list = list.map(|list| Value::from_iter(split(list, ',').into_iter().map(unescaped)));
        let value = list.or(text.parse().ok()).filter(|_| !is_text).unwrap_or(json!(unescaped(text)));
        Ok(keys.into_iter().rfold(value, |inner, key| json!({key: inner})))
    });
    documents.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_helm_reads_or_refuses() {
        let read = |flag: &str| parse(flag, &json!({"image": {"tag": ""}})).ok().map(Value::from);
        assert_eq!(read("image.tag=1,dryRun=true"), Some(json!([{"image": {"tag": "1"}}, {"dryRun": true}])));
        assert_eq!(
            read(r"extraArgs={-a,-b=1\,2},replicas=1"),
            Some(json!([{"extraArgs": ["-a", "-b=1,2"]}, {"replicas": 1}]))
        );
        assert_eq!(read(r"podAnnotations.a\.io/b=true"), Some(json!([{"podAnnotations": {"a.io/b": "true"}}])));
        assert_eq!(["nodeSelector.a.io/b=c", "extraArgs[0]=a", "image.tag=a,b"].map(read), [None, None, None]);
    }
}
