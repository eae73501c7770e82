"use strict";
// Calls the controller. The token is kept by the tab, and travels only in a header.

class TokenRefused extends Error {}

const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value.trim()),
  forget: () => sessionStorage.removeItem("token"),
};

async function call(name, query = {}) {
  if (!/^[!-~]+$/.test(token.get() ?? "")) throw new TokenRefused();
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  const reply = await fetch(`api/${name}?${new URLSearchParams(given)}`, {
    headers: { Authorization: `Bearer ${token.get()}` },
    signal: AbortSignal.timeout(20000),
  }).catch(() => {
    throw new Error("The controller does not answer. Still trying.");
  });
  if (reply.status === 401) throw new TokenRefused();
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}
