// The content policy allows no form, so the box changes the address itself.
document.getElementById("find").onchange = (event) => {
  const query = new URLSearchParams(location.search);
  query.set("find", event.target.value);
  location.search = query;
};
