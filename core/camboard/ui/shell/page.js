// What the dashboard needs of the browser and Streamlit does not offer. entry.py adds it to the page.
(() => {
  const MARK = "back";

  // Streamlit opens a page without parameters and adds them a moment later. That must be one step for Back, not two.
  const push = history.pushState.bind(history);
  history.pushState = (state, title, url) => {
    const samePage = new URL(url, location.href).pathname === location.pathname;
    const unfinished = !location.search || new URLSearchParams(location.search).has(MARK);
    return samePage && unfinished ? history.replaceState(state, title, url) : push(state, title, url);
  };

  // A quick second click is sent with the address from before the first. The mark tells a press of Back from that.
  addEventListener("popstate", () => {
    const url = new URL(location.href);
    url.searchParams.set(MARK, Date.now());
    history.replaceState({}, "", url);
  }, true);

  // A restarted server knows nothing of this page's boxes and buttons, and would drop the next thing done with them.
  let wasConnected = false;
  window.WebSocket = class extends WebSocket {
    constructor(...given) {
      super(...given);
      this.addEventListener("open", () => (wasConnected ? location.reload() : (wasConnected = true)));
    }
  };

  // A list of several choices would stay open over what the choice has changed.
  const closeList = () => setTimeout(() => document.activeElement?.closest('[data-testid="stMultiSelect"] input')?.blur());
  addEventListener("click", (event) => event.target.closest?.('[aria-multiselectable] [role="option"]') && closeList(), true);

  // A text is sent when its box loses the focus, which closing a menu or leaving the page would skip.
  const sendText = () => {
    if (document.activeElement?.matches('textarea, input[type="text"]:not([role="combobox"])')) {
      document.activeElement.blur();
    }
  };
  addEventListener("keydown", (event) => event.key === "Escape" && sendText(), true);
  addEventListener("beforeunload", sendText);
})();
