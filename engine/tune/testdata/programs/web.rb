# Serves requests with JSON and ERB through a cache: a steady server.
require "erb"
require "json"

PAGE = ERB.new(<<~HTML)
  <h1><%= ERB::Util.h(order["customer"]) %></h1>
  <% order["lines"].each do |line| %>
    <li><%= ERB::Util.h(line["name"]) %>: <%= format("%.2f", line["price"]) %> <%= line["tags"].join(", ") %></li>
  <% end %>
HTML
PAGE.def_method(Object, "render(order)")

random = Random.new(1)
cache = {}
9000.times do |id|
  lines = Array.new(random.rand(4..20)) do |i|
    { name: "item <#{random.rand(10_000)}> " * random.rand(1..6), price: random.rand * 100, tags: ["t#{i}", "u#{id % 7}"] }
  end
  order = JSON.parse(JSON.generate(id: id, customer: "customer & co #{id}", lines: lines))
  cache[id] = [order, render(order)]
  cache.shift if cache.size > 600
end
