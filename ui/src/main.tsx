import { render } from "preact";
import { App } from "./App";
import { takeTokenFromLink } from "./api/token";
import "./styles/base.css";
import "./styles/lists.css";
import "./styles/run.css";
import "./styles/forms.css";
import "./styles/views.css";

takeTokenFromLink();
addEventListener("hashchange", takeTokenFromLink);
render(<App />, document.body);
