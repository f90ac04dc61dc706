//! Tells the commands that only look. Codex reads files by commands, and without its sandbox it asks about them all.

/// Programs none of whose options writes a file or starts another program.
const HARMLESS: [&str; 14] =
    ["basename", "cat", "cut", "dirname", "echo", "grep", "head", "ls", "nl", "pwd", "stat", "tail", "tr", "wc"];

/// `command` is as Codex gives it: a shell, and a script for that. What is not understood does not count.
pub(super) fn only_looks(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let [shell, flag, script] = &words[..] else { return false };
    let is_shell = ["/bin/", "/usr/bin/"].iter().any(|dir| matches!(shell.strip_prefix(dir), Some("sh" | "bash")));
    is_shell
        && matches!(flag.as_str(), "-c" | "-lc")
        && simple_commands(script)
            .is_some_and(|all| all.iter().all(|one| shlex::split(one).is_some_and(|words| looks(&words))))
}

/// Splits at `|`, `||`, `&&`, `;` and line ends. `None` if the shell would expand, redirect or group anything.
fn simple_commands(script: &str) -> Option<Vec<String>> {
    let (mut commands, mut quote, mut letters) = (vec![String::new()], None, script.chars());
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (Some('"'), '$' | '`') => return None,
            (Some('"'), '\\') => {
                commands.last_mut()?.extend([letter, letters.next().filter(|next| *next != '\n')?]);
                continue;
            }
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(letter),
            (None, '&') if letters.next() != Some('&') => return None,
            (None, '&' | '|' | ';' | '\n') => {
                commands.push(String::new());
                continue;
            }
            (None, _) if letter.is_alphanumeric() || " -_./=,:@%+^".contains(letter) => {}
            (None, _) => return None,
        }
        commands.last_mut()?.push(letter);
    }
    Some(commands)
}

fn looks(words: &[String]) -> bool {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let lacks = |starts: &[&str]| !words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)));
    let prints_lines = |script: &str| {
        script.strip_suffix('p').is_some_and(|range| range.chars().all(|letter| "0123456789,$".contains(letter)))
    };
    match words[..] {
        [] => true,
        ["rg", ..] => lacks(&["--pre", "--hostname-bin"]),
        ["find", ..] => lacks(&["-exec", "-ok", "-delete", "-fprint", "-fls"]),
        ["git", "status" | "log" | "diff" | "show" | "ls-files" | "blame", ..] => {
            lacks(&["--ou", "--ext", "--show-sig"])
        }
        ["sed", "-n", script, ref files @ ..] => {
            prints_lines(script) && !files.iter().any(|file| file.starts_with('-'))
        }
        [program, ..] => HARMLESS.contains(&program),
    }
}

#[cfg(test)]
mod tests {
    fn only_looks(script: &str) -> bool {
        super::only_looks(&shlex::try_join(["/bin/bash", "-lc", script]).unwrap())
    }

    #[test]
    fn reading_is_told_from_everything_else() {
        let reading =
            ["cat -- 'a b'", "nl -ba x | sed -n '1,$p'", r#"rg -n "a\(|b" src && git diff"#, "find . -name '*.rs'; ls"];
        reading.into_iter().for_each(|script| assert!(only_looks(script), "{script}"));
        let others = [
            "touch x",
            "cat x > y",
            "cat $(touch x)",
            "cat \"`touch x`\"",
            r#"cat "\""; touch x; "\"""#,
            "ls & touch x",
            "ls\ntouch x",
            "ls # '\ntouch x # '",
            "./cat x",
            "PATH=. cat x",
            "sed -n '1w y' x",
            "sed -n 1p -i x",
            "find . '-del'ete",
            "find *",
            "rg --pre=sh x",
            "git -c core.pager=x log",
            "git diff --output=x",
            "ls | xargs rm",
            "cat 'x",
        ];
        others.into_iter().for_each(|script| assert!(!only_looks(script), "{script}"));
        assert!(!super::only_looks("./sh -c ls") && !super::only_looks("/bin/sh -c ls extra"));
    }
}
