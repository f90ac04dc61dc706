// An agent's Markdown becomes elements and text, never HTML. Its own HTML is shown as written, and no image is fetched.

import { lexer, type MarkedToken, type Token, type Tokens } from "marked";
import type { ComponentChildren, JSX } from "preact";
import { useMemo } from "preact/hooks";
import { printable } from "../lib/format";

const ENTITIES = new Map(Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" }));

export function Markdown({ text }: { text: string }): JSX.Element {
  return useMemo(() => <div class="markdown">{parse(printable(text))}</div>, [text]);
}

function parse(text: string): ComponentChildren {
  try {
    return all(lexer(text));
  } catch {
    // Nesting that is too deep for the stack.
    return <pre>{text}</pre>;
  }
}

const all = (tokens: Token[] = []): ComponentChildren => tokens.map((token) => one(token as MarkedToken));

function one(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "text":
      return token.tokens
        ? all(token.tokens)
        : token.text.replace(/&(\w+);/g, (written, name) => ENTITIES.get(name) ?? written);
    case "escape":
      return token.text;
    case "paragraph":
      return <p>{all(token.tokens)}</p>;
    case "heading":
      return <p class={`heading depth-${token.depth}`}>{all(token.tokens)}</p>;
    case "code":
      return <pre>{token.text}</pre>;
    case "codespan":
      return <code>{token.text}</code>;
    case "strong":
      return <strong>{all(token.tokens)}</strong>;
    case "em":
      return <em>{all(token.tokens)}</em>;
    case "del":
      return <del>{all(token.tokens)}</del>;
    case "blockquote":
      return <blockquote>{all(token.tokens)}</blockquote>;
    case "list":
      return token.ordered ? <ol start={Number(token.start)}>{all(token.items)}</ol> : <ul>{all(token.items)}</ul>;
    case "list_item":
      return <li>{all(token.tokens)}</li>;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return table(token);
    case "link":
      return link(token);
    case "hr":
      return <hr />;
    case "br":
      return <br />;
    case "html":
      return token.block ? <p class="verbatim">{token.raw}</p> : token.raw;
    default:
      return token.raw;
  }
}

function link({ href, tokens }: Tokens.Link): ComponentChildren {
  const isWeb = /^https?:\/\//i.test(href);
  return isWeb ? (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {all(tokens)}
    </a>
  ) : (
    <span title={href}>{all(tokens)}</span>
  );
}

function table({ header, rows }: Tokens.Table): ComponentChildren {
  const cell = ({ header, align, tokens }: Tokens.TableCell) => {
    const Cell = header ? "th" : "td";
    return <Cell style={{ textAlign: align ?? "left" }}>{all(tokens)}</Cell>;
  };
  const line = (cells: Tokens.TableCell[]) => <tr>{cells.map(cell)}</tr>;
  return (
    <table>
      <thead>{line(header)}</thead>
      <tbody>{rows.map(line)}</tbody>
    </table>
  );
}
