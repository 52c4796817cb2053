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
  let isCutOff = false;
  window.WebSocket = class extends WebSocket {
    constructor(...given) {
      super(...given);
      let wasOpen = false;
      this.addEventListener("open", () => (isCutOff ? location.reload() : (wasOpen = true)));
      this.addEventListener("close", () => (isCutOff ||= wasOpen));
    }
  };

  // A title or a note that the server has not got yet is kept in the tab, and is put back into its box after a reload.
  const TEXT_BOX = 'textarea, input[type="text"]:not([role="combobox"])';
  const DRAFTS = "camboard-drafts";
  const drafts = JSON.parse(sessionStorage.getItem(DRAFTS) ?? "{}");
  const saveDrafts = () => sessionStorage.setItem(DRAFTS, JSON.stringify(drafts));
  // A widget's key gains a number each time that it is drawn afresh.
  const keyOf = (element) =>
    element?.closest('[class*="st-key-"]')?.className.match(/st-key-(\S+)/)[1].replace(/-\d{1,4}(?=-|$)/g, "");
  const idOf = (box) => `${location.pathname} ${keyOf(box)}`;
  const withKey = (selector, key) => [...document.querySelectorAll(selector)].find((one) => keyOf(one) === key);
  const MENU = '[data-testid="stPopoverButton"]';
  const formOf = (element) => element.closest?.('[data-testid="stForm"]');
  const valuesOnFocus = new WeakMap();
  addEventListener("focusin", ({ target }) => valuesOnFocus.set(target, target.value), true);
  addEventListener("input", ({ target }) => {
    if (!target.matches?.(TEXT_BOX) || !/title|notes|report-/.test(keyOf(target))) return;
    const isInMenu = target.closest('[data-testid="stPopoverBody"]');
    const menu = isInMenu && keyOf(document.querySelector(`${MENU}[aria-expanded="true"]`));
    drafts[idOf(target)] = { key: keyOf(target), text: target.value, before: valuesOnFocus.get(target), page: location.pathname, menu };
    saveDrafts();
  }, true);
  // A draft is kept a little longer than its sending takes, since a reload may cut that short.
  const forgetSoon = (box, milliseconds) => {
    const id = idOf(box), draft = drafts[id];
    setTimeout(() => {
      if (!isCutOff && drafts[id] === draft) delete drafts[id];
      saveDrafts();
    }, milliseconds);
  };
  const noteSending = (target, submits) => {
    if (!formOf(target)) return target.matches?.(TEXT_BOX) && forgetSoon(target, 5000);
    if (submits) formOf(target).querySelectorAll(TEXT_BOX).forEach((box) => forgetSoon(box, 0));
  };
  addEventListener("focusout", ({ target }) => noteSending(target, false), true);
  addEventListener("click", ({ target }) => target.closest?.('[data-testid="stFormSubmitButton"]') && noteSending(target, true), true);
  addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (target.matches?.("input") || ctrlKey || metaKey)) {
      noteSending(target, true);
      valuesOnFocus.set(target, target.value);
    }
  }, true);

  let unrestored = Object.values(drafts), shownPage = location.pathname;
  setInterval(() => {
    // What was typed in a menu is also gone from its box after a visit to another page.
    if (shownPage !== location.pathname) unrestored = Object.values(drafts).filter((one) => one.menu || unrestored.includes(one));
    shownPage = location.pathname;
    // So is a form's text once the form has left the page, as it does while no model is chosen.
    const isEmptied = (box) => box && formOf(box) && !box.value;
    unrestored.push(...Object.values(drafts).filter((one) => one.text && !unrestored.includes(one) && one.page === shownPage && isEmptied(withKey(TEXT_BOX, one.key))));
    if (!unrestored.length) return;
    const isIdle = document.querySelector('[data-testid="stApp"][data-test-script-state="notRunning"]');
    const at = unrestored.findIndex(({ key, page, menu }) => page === location.pathname && (withKey(TEXT_BOX, key) || withKey(MENU, menu ?? "")));
    if (!isIdle || at < 0) return;
    const { key, text, before, menu } = unrestored[at];
    const box = withKey(TEXT_BOX, key);
    if (!box) return withKey(`${MENU}:not([aria-expanded="true"])`, menu)?.click();
    unrestored.splice(at, 1);
    // The box may have got this text after all, or a newer one from another tab. Notes then keep both.
    const isUnchanged = box.value === before || (box.value !== text && text.includes(box.value));
    if (!isUnchanged && (box.value.includes(text) || !box.matches("textarea"))) return forgetSoon(box, 0);
    box.focus();
    // React takes notice only of a value that is set through the element's own setter.
    Object.getOwnPropertyDescriptor(Object.getPrototypeOf(box), "value").set.call(box, isUnchanged ? text : `${box.value}\n\n${text}`);
    box.dispatchEvent(new Event("input", { bubbles: true }));
    setTimeout(() => formOf(box) || box.blur(), 100);
  }, 300);

  // A list of several choices would stay open over what the choice has changed.
  const closeList = () => setTimeout(() => document.activeElement?.closest('[data-testid="stMultiSelect"] input')?.blur());
  addEventListener("click", (event) => event.target.closest?.('[aria-multiselectable] [role="option"]') && closeList(), true);

  // A text is sent when its box loses the focus, which closing a menu or leaving the page would skip.
  const sendText = () => {
    if (!isCutOff && document.activeElement?.matches(TEXT_BOX)) {
      document.activeElement.blur();
    }
  };
  addEventListener("keydown", (event) => event.key === "Escape" && sendText(), true);
  addEventListener("beforeunload", sendText);
})();
