import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { count, printable } from "../../lib/format";

const SHOWN = 20_000;
const TONES: Record<string, string> = {
  old_string: "removed",
  oldString: "removed",
  old_str: "removed",
  new_string: "added",
  newString: "added",
  new_str: "added",
};

/** Text that may be very long. With `isWhole`, none of it is held back. */
export function Text({ text, tone, isWhole }: { text: string; tone?: string; isWhole?: boolean }): JSX.Element {
  const [isAll, setAll] = useState(isWhole);
  const isCut = !isAll && text.length > SHOWN;
  return (
    <>
      <pre class={tone}>{printable(isCut ? text.slice(0, SHOWN) : text)}</pre>
      {isCut && (
        <button type="button" onClick={() => setAll(true)}>
          Show all {count(text.length)} characters
        </button>
      )}
    </>
  );
}

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** Most vendors wrap a tool's text in a list of blocks. */
function asText(value: unknown): string {
  if (typeof value === "string") return value;
  const isText = (block: unknown) => isObject(block) && block.type === "text" && typeof block.text === "string";
  if (Array.isArray(value) && value.every(isText)) return value.map((block) => block.text).join("\n");
  return JSON.stringify(value, null, 2);
}

/** A tool's input or output, with each string as it reads and not as JSON writes it. */
export function Value({ value, isWhole }: { value: unknown; isWhole?: boolean }): JSX.Element {
  const fields = isObject(value) ? Object.entries(value) : [];
  if (fields.length === 0 || fields.length > 30) return <Text text={asText(value)} isWhole={isWhole} />;
  return (
    <dl class="fields">
      {fields.map(([name, field]) => (
        <div key={name}>
          <dt>{printable(name)}</dt>
          <dd>
            {Array.isArray(field) && field.length < 10 && field.every(isObject) ? (
              field.map((each, index) => <Value key={index} value={each} isWhole={isWhole} />)
            ) : (
              <Text
                text={asText(field)}
                tone={Object.hasOwn(TONES, name) ? TONES[name] : undefined}
                isWhole={isWhole}
              />
            )}
          </dd>
        </div>
      ))}
    </dl>
  );
}

/** The part of an input that says most, with a path in the working directory made relative. */
export function gist(input: unknown, workdir: string): string {
  if (Array.isArray(input))
    return input
      .slice(0, 9)
      .map((each) => gist(each, workdir))
      .join(" ");
  if (!isObject(input)) {
    const text = `${input ?? ""}`;
    return printable(text.slice(text.startsWith(`${workdir}/`) ? workdir.length + 1 : 0).slice(0, 300));
  }
  const names = ["command", "pattern", "query", "url", "file_path", "filePath", "path", "changes", "description"];
  return gist([...names.map((name) => input[name]), ...Object.values(input)].find(Boolean), workdir);
}
