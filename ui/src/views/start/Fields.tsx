import type { ComponentChildren, JSX } from "preact";
import type { Vendor } from "../../api/types";
import { Failure } from "../../components/States";
import type { Form } from "./form";

type Names<Type> = { [Name in keyof Form]: Form[Name] extends Type ? Name : never }[keyof Form];

export interface Binding {
  form: Form;
  change: (changes: Partial<Form>) => void;
  refusal?: { field: keyof Form; error: Error };
}

interface Props<Type> {
  of: Binding;
  name: Names<Type>;
  label: string;
  help?: string;
}

const errorOf = ({ refusal }: Binding, name: string): Error | undefined =>
  refusal?.field === name ? refusal.error : undefined;

function wiring(of: Binding, name: string): { id: string; "aria-invalid": boolean; "aria-describedby": string } {
  return { id: name, "aria-invalid": errorOf(of, name) !== undefined, "aria-describedby": `${name}-note` };
}

function Note({ of, name, help }: { of: Binding; name: string; help?: string }): JSX.Element {
  const error = errorOf(of, name);
  return error ? <Failure id={`${name}-note`} error={error} /> : <small id={`${name}-note`}>{help}</small>;
}

function Labelled({ children, ...props }: Props<string> & { children: ComponentChildren }): JSX.Element {
  return (
    <div class="field">
      <label for={props.name}>{props.label}</label>
      {children}
      <Note {...props} />
    </div>
  );
}

function typing({
  of,
  name,
}: Props<string>): ReturnType<typeof wiring> & { value: string; onInput: (event: Event) => void } {
  const onInput = (event: Event) => of.change({ [name]: (event.target as HTMLInputElement).value });
  return { ...wiring(of, name), value: of.form[name], onInput };
}

export function Line(props: Props<string> & { placeholder?: string; isNumber?: boolean }): JSX.Element {
  return (
    <Labelled {...props}>
      {props.isNumber ? (
        <input {...typing(props)} type="number" min="0" step="any" placeholder="No limit" />
      ) : (
        <input {...typing(props)} type="text" placeholder={props.placeholder} spellcheck={false} />
      )}
    </Labelled>
  );
}

export function Lines(props: Props<string>): JSX.Element {
  return (
    <Labelled {...props}>
      <textarea {...typing(props)} rows={5} />
    </Labelled>
  );
}

export function Choice(props: Props<string> & { options: Record<string, string> }): JSX.Element {
  return (
    <Labelled {...props}>
      <select {...typing(props)}>
        {Object.entries(props.options).map(([value, label]) => (
          <option key={value} value={value}>
            {label}
          </option>
        ))}
      </select>
    </Labelled>
  );
}

export function Switch(props: Props<boolean>): JSX.Element {
  const { of, name, label } = props;
  return (
    <div class="field switch">
      <input
        {...wiring(of, name)}
        type="checkbox"
        checked={of.form[name]}
        onChange={(event) => of.change({ [name]: event.currentTarget.checked })}
      />
      <label for={name}>{label}</label>
      <Note {...props} />
    </div>
  );
}

const toggled = (names: string[], name: string): string[] =>
  names.includes(name) ? names.filter((other) => other !== name) : [...names, name];

export function Kept({ of, settings }: { of: Binding; settings: Record<string, unknown> }): JSX.Element | null {
  const { dropped } = of.form;
  if (Object.keys(settings).length === 0) return null;
  return (
    <fieldset class="field">
      <legend>Kept from the earlier run</legend>
      <div class="row">
        {Object.entries(settings).map(([name, value]) => (
          <label key={name} title={JSON.stringify(value).slice(0, 500)}>
            <input
              type="checkbox"
              checked={!dropped.includes(name)}
              onChange={() => of.change({ dropped: toggled(dropped, name) })}
            />{" "}
            <code>{name}</code>
          </label>
        ))}
      </div>
    </fieldset>
  );
}

export function VendorPicker({ of, vendors }: { of: Binding; vendors: Vendor[] }): JSX.Element {
  const { kind, vendors: chosen } = of.form;
  const isMany = kind === "compare";
  const offered = vendors
    .filter((vendor) => kind !== "terminal" || vendor.has_terminal)
    .sort((one, other) => Number(other.installed) - Number(one.installed));
  return (
    <fieldset class="field">
      <legend>{isMany ? "Vendors" : "Vendor"}</legend>
      <div class="vendors">
        {offered.map(({ name, title, installed, install, program }) => (
          <label key={name}>
            <input
              {...wiring(of, "vendors")}
              id={undefined}
              type={isMany ? "checkbox" : "radio"}
              name="vendor"
              checked={chosen.includes(name)}
              onChange={() => of.change({ vendors: isMany ? toggled(chosen, name) : [name] })}
            />
            <span>{title ?? name}</span>
            {installed ? (
              title && <small>{name}</small>
            ) : (
              <small>
                Not installed: <code>{install ?? `put ${program} on PATH`}</code>
              </small>
            )}
          </label>
        ))}
      </div>
      <Note of={of} name="vendors" />
    </fieldset>
  );
}
