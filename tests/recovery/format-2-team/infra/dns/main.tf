resource "terraform_data" "main" { input = "one" }
output "value" { value = terraform_data.main.input }
resource "local_file" "zone" {
  filename = "zone"
  content  = "one"
}
