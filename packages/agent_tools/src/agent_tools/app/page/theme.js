// A classic script, so that the saved theme applies before the first paint.
{
  const root = document.documentElement;
  const saved = localStorage.getItem("agent-core.theme");
  if (saved) root.dataset.theme = saved;

  addEventListener("DOMContentLoaded", () => {
    document.getElementById("theme").onclick = () => {
      const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
      root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
      localStorage.setItem("agent-core.theme", root.dataset.theme);
    };
  });
}
