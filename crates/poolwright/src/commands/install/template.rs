//! The little of Helm's template language that the chart keeps to. A test holds the result equal to Helm's.
//!
//! On a line of its own: `{{- if [not] PATH }}`, `{{- range PATH }}`, `{{- end }}` and `{{ .Files.Get "NAME" | indent 2 }}`.
//! Within a line: `{{ PATH }}` and `{{ toJson PATH }}`.

use anyhow::{Context, Result, bail};
use serde_json::Value;

type Files<'f> = &'f dyn Fn(&str) -> Option<&'static str>;

pub fn render(source: &str, scope: &Value, files: Files<'_>) -> Result<String> {
    block(&Vec::from_iter(source.lines()), scope, scope, files)
}

fn control(line: &str) -> Option<&str> {
    line.trim().strip_prefix("{{- ")?.strip_suffix(" }}")
}

fn find<'v>(path: &str, root: &'v Value, dot: &'v Value) -> Result<&'v Value> {
    let (start, rest) = path.strip_prefix('$').map_or((dot, path), |rest| (root, rest));
    rest.split('.')
        .filter(|key| !key.is_empty())
        .try_fold(start, |value, key| value.get(key))
        .with_context(|| format!("{path} is not set"))
}

fn is_set(value: &Value) -> bool {
    !["null", "false", "0", "\"\"", "[]", "{}"].contains(&value.to_string().as_str())
}

fn block(mut lines: &[&str], root: &Value, dot: &Value, files: Files<'_>) -> Result<String> {
    let mut text = String::new();
    while let Some((line, rest)) = lines.split_first() {
        lines = rest;
        let Some((keyword, path)) = control(line).and_then(|opening| opening.split_once(' ')) else {
            text += &(substitute(line, root, dot, files)? + "\n");
            continue;
        };
        let mut depth = 1;
        let end = rest.iter().position(|line| {
            depth += control(line).map_or(0, |word| if word == "end" { -1 } else { 1 });
            depth == 0
        });
        let (body, after) = rest.split_at(end.context("a block has no end")?);
        let (is_negated, value) = (path.starts_with("not "), find(path.trim_start_matches("not "), root, dot)?);
        let scopes = match keyword {
            "if" => Vec::from_iter((is_set(value) != is_negated).then_some(dot)),
            "range" => value.as_array().into_iter().flatten().collect(),
            other => bail!("{other} is not supported"),
        };
        for dot in scopes {
            text += &block(body, root, dot, files)?;
        }
        lines = &after[1..];
    }
    Ok(text)
}

fn substitute(line: &str, root: &Value, dot: &Value, files: Files<'_>) -> Result<String> {
    let Some((before, (action, after))) =
        line.split_once("{{ ").and_then(|(before, rest)| Some((before, rest.split_once(" }}")?)))
    else {
        return Ok(line.into());
    };
    let value = match action.split(' ').collect::<Vec<_>>()[..] {
        ["toJson", path] => find(path, root, dot)?.to_string(),
        [".Files.Get", name, "|", "indent", "2"] => {
            files(name.trim_matches('"')).context("no such file")?.lines().map(|line| format!("  {line}\n")).collect()
        }
        [path] => find(path, root, dot).map(|value| value.as_str().map_or(value.to_string(), String::from))?,
        _ => bail!("{action} is not supported"),
    };
    Ok(format!("{before}{value}{}", substitute(after, root, dot, files)?))
}
