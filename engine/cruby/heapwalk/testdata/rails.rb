# A Rails application that serves requests in process, and retains one in each
# callback until the heap has ARGV[0] objects.
ENV["RAILS_ENV"] = "production"
%w[rails active_record action_controller/railtie action_view/railtie nokogiri rack/mock tmpdir].each { |name| require name }

class Shop < Rails::Application
  config.root = Dir.tmpdir
  config.eager_load = true
  config.secret_key_base = "0" * 64
  config.logger = Logger.new(nil)
  config.hosts.clear
end
Shop.initialize!
Shop.routes.draw { get "/products/:page", to: "products#index" }

ActiveRecord::Base.establish_connection(adapter: "sqlite3", database: ":memory:")
ActiveRecord::Base.connection.create_table(:products) { |table| table.string(:name) && table.integer(:price) }
class Product < ActiveRecord::Base; end
Product.insert_all(Array.new(1000) { |index| { name: "product #{index}", price: index } })

CALLBACKS = []
DOCUMENTS = []
class ProductsController < ActionController::Base
  def index
    products = Product.offset(params[:page].to_i % 20 * 50).limit(50).to_a
    CALLBACKS << -> { products }
    render html: helpers.safe_join(products.map { |product| helpers.tag.li(product.name, data: product.attributes) })
  end
end

client = Rack::MockRequest.new(Shop)
loop do
  20.times do |page|
    response = client.get("/products/#{page}")
    raise "status #{response.status}" unless response.ok?

    DOCUMENTS << Nokogiri::HTML(response.body).css("li").first(3) if DOCUMENTS.size < 20
  end
  next if GC.stat(:heap_live_slots) < ARGV.fetch(0).to_i

  GC.start
  break if GC.stat(:heap_live_slots) >= ARGV.fetch(0).to_i
end
