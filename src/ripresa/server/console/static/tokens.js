// Where the token is kept. Each tab has its own copy, and a new tab asks the open ones for theirs,
// so the token does not outlast the last tab.

const KEPT = "ripresa.token";
const otherTabs = new BroadcastChannel(KEPT);

export const kept = () => sessionStorage.getItem(KEPT);
export const keep = (token) => sessionStorage.setItem(KEPT, token);
export const forget = () => sessionStorage.removeItem(KEPT);

export const askOtherTabs = () => otherTabs.postMessage({ isAsking: true });
export const signOutOtherTabs = () => otherTabs.postMessage({ signedOut: kept() });

/** `onOffer` gets a token while this tab has none. `onSignOut` is for this tab's own token. */
export function listen({ onOffer, onSignOut }) {
  otherTabs.onmessage = ({ data: { isAsking, offered, signedOut } }) => {
    if (isAsking && kept()) otherTabs.postMessage({ offered: kept() });
    if (offered && !kept()) onOffer(offered);
    if (signedOut && signedOut === kept()) onSignOut();
  };
}
