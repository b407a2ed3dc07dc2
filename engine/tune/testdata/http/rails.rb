# Usage: rails.rb PORT. A Rails shop in a preloaded Puma cluster of two workers with four threads each.
ENV["RAILS_ENV"] = "production"
%w[rails active_record action_controller/railtie action_view/railtie kramdown puma/cli].each { |name| require name }

class Shop < Rails::Application
  config.root = __dir__
  config.eager_load = config.cache_classes = true
  config.secret_key_base = "0" * 64
  config.logger = Logger.new(nil)
  config.log_level = :fatal
  config.hosts.clear
end
Shop.initialize!
Shop.routes.draw do
  get "/items/:id" => "products#show"
  root to: ->(_env) { [200, {}, ["ready"]] }
end

# The shared cache gives each thread the same in-memory database, and this connection keeps it alive in each worker.
ActiveRecord::Base.establish_connection(adapter: "sqlite3", database: "file::memory:?cache=shared", flags: 0x46)
DATABASE = ActiveRecord::Base.connection.raw_connection
DATABASE.execute("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, description TEXT, price INTEGER)")
600.times { |id| DATABASE.execute("INSERT INTO products VALUES (?, ?, ?, ?)", [id, "product #{id}", "A *fine* `item` for **you**. " * (2 + id % 30), id * 7]) }

class Product < ActiveRecord::Base; end

class ProductsController < ActionController::Base
  def show
    products = Product.where(id: (params[:id].to_i % 550)..).limit(12).to_a
    render json: { html: Kramdown::Document.new(products.first.description).to_html, related: products }
  end
end

configuration = Puma::Configuration.new(config_files: ["-"]) do |c|
  c.bind "tcp://127.0.0.1:#{ARGV.fetch(0)}"
  c.workers 2
  c.threads 4, 4
  c.preload_app!
  c.app Shop
end
Puma::Launcher.new(configuration, events: Puma::Events.null).run
