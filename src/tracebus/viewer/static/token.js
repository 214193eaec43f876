// The token of a viewer that has one. It lasts as long as its tab, and open tabs hand it to new ones.

const HANDOVER_MS = 300;

const tabs = location.protocol.startsWith("http") ? new BroadcastChannel("token") : null;

export const storedToken = () => sessionStorage.getItem("token");

/** A header takes only ASCII. A token has nothing else, so what is escaped here is wrong anyway. */
export function rememberToken(token) {
  sessionStorage.setItem("token", encodeURI(token.trim().toWellFormed()));
}

/** Whether another tab of this viewer had a token that this one has not tried. */
export function tokenFromAnotherTab() {
  return new Promise((settle) => {
    const hear = ({ data: { token } }) => {
      if (!token || token === storedToken()) return;
      sessionStorage.setItem("token", token);
      settle(true);
    };
    tabs.addEventListener("message", hear, { signal: AbortSignal.timeout(HANDOVER_MS) });
    tabs.postMessage({ wanted: true });
    setTimeout(() => settle(false), HANDOVER_MS);
  });
}

tabs?.addEventListener(
  "message",
  ({ data }) => data.wanted && tabs.postMessage({ token: storedToken() }),
);
