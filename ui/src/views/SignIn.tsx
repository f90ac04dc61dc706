import type { JSX } from "preact";
import { signIn } from "../api/token";

export function SignIn({ wasRefused }: { wasRefused: boolean }): JSX.Element {
  function submit(event: SubmitEvent): void {
    event.preventDefault();
    const typed = `${new FormData(event.target as HTMLFormElement).get("token")}`.trim();
    signIn(new URLSearchParams(typed.split("#")[1]).get("token") ?? typed);
  }
  return (
    <form class="empty" onSubmit={submit}>
      <h1>Sign in</h1>
      <p>
        Open the link that <code>terret serve</code> printed, or paste it here.
      </p>
      {wasRefused && (
        <p class="failure" role="alert">
          The server did not accept the token. It makes a new one at each start, unless <code>TERRET_TOKEN</code> is
          set.
        </p>
      )}
      <div class="row">
        <input
          name="token"
          type="password"
          aria-label="Link or token"
          placeholder="Link or token"
          autocomplete="off"
          pattern="[ -~]+"
          required
        />
        <button type="submit" class="primary">
          Sign in
        </button>
      </div>
    </form>
  );
}
