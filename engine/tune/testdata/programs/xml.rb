# Builds, prints, parses and queries XML documents.
require "rexml/document"

random = Random.new(1)
titles = []
14.times do |feed|
  document = REXML::Document.new("<feed/>")
  random.rand(100..300).times do |id|
    entry = document.root.add_element("entry", "id" => id.to_s, "rank" => random.rand(5).to_s)
    entry.add_element("title").text = "Entry #{id} of feed #{feed}"
    entry.add_element("summary").text = "words & more words " * random.rand(1..12)
  end
  parsed = REXML::Document.new(document.to_s)
  titles.concat(REXML::XPath.match(parsed, "/feed/entry[@rank='1']/title").map(&:text))
end
