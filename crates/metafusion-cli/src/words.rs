//! Sorts out the words of `find`, `du` and `report` that clap cannot: an expression, and a path that follows
//! a list of devices.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Command, CommandFactory};

use crate::arguments::Arguments;
use crate::find;

fn is_job(word: &OsString) -> bool {
    ["find", "du", "report"].iter().any(|name| word == name)
}

/// Gives the words for clap, and the expression of a `find`.
pub fn split(words: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    if !words.iter().any(is_job) {
        return (words, Vec::new());
    }
    let program = &mut Arguments::command();
    program.build();
    let option = |command: &Command, word: &OsString| {
        let name = word.to_str()?.strip_prefix("--")?;
        let (name, has_value) = name.split_once('=').map_or((name, false), |it| (it.0, true));
        let option = command
            .get_arguments()
            .find(|it| it.get_long_and_visible_aliases().is_some_and(|it| it.contains(&name)))?;
        Some(if has_value { 0 } else { option.get_num_args()?.max_values() })
    };
    let has = |option: &[u8]| {
        words
            .iter()
            .any(|it| it.as_encoded_bytes().split(|&byte| byte == b'=').next() == Some(option))
    };
    let (has_mdt, has_listing) = (has(b"--mdt"), has(b"--listing"));
    let mut words = words.into_iter().peekable();
    let (mut own, mut paths, mut expression) =
        (Vec::from_iter(words.next()), Vec::new(), Vec::new());
    while let Some(values) = words.peek().and_then(|word| option(program, word)) {
        own.extend(words.by_ref().take(1 + values.min(1)));
    }
    let job = words.peek().filter(|it| is_job(it));
    let Some(job) = job.and_then(|name| program.find_subcommand(name)) else {
        return (own.into_iter().chain(words).collect(), expression);
    };
    own.extend(words.next());
    let is_find = job.get_name() == "find";
    // Two tests of `lfs find` have the names of our options.
    let is_test = |word: &OsStr, next: Option<&OsStr>| {
        is_find
            && (word == "--ost" && (!has_mdt || next.is_some_and(find::is_ost_list))
                || word == "--layout" && !has_listing)
    };
    while let Some(word) = words.next() {
        // `--pool=flash` is `--pool flash`.
        if let Some((name, value)) = word.to_str().and_then(|it| it.split_once('='))
            && is_find
            && name.starts_with("--")
            && (option(job, &word).is_none() || is_test(name.as_ref(), Some(value.as_ref())))
        {
            expression.extend([name.into(), value.into()]);
            continue;
        }
        match option(job, &word).filter(|_| !is_test(&word, words.peek().map(OsString::as_os_str)))
        {
            Some(0) => own.push(word),
            Some(1) => own.extend([word].into_iter().chain(words.next())),
            Some(_) => {
                own.extend([word].into_iter().chain(words.next()));
                own.extend(std::iter::from_fn(|| {
                    words.next_if(|it| !find::is_operator_or_test(it))
                }));
                let last = Path::new(&own[own.len() - 1]);
                let is_only_device = own[own.len() - 2].as_encoded_bytes().starts_with(b"--");
                if !is_only_device && (last.is_dir() || !last.exists()) {
                    paths.extend(own.pop());
                }
            }
            None if is_find
                && word != "-h"
                && (find::is_operator_or_test(&word) || !expression.is_empty()) =>
            {
                let count = find::argument_count(&word);
                expression.extend([word].into_iter().chain(words.by_ref().take(count)));
            }
            None => own.push(word),
        }
    }
    own.extend((!paths.is_empty()).then(|| "--".into()));
    (own.into_iter().chain(paths).collect(), expression)
}
