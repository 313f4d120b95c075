//! Generated requests to the control plane.

use crate::support::{Serve, fuzz};

#[tokio::test]
async fn schemathesis_finds_no_server_error() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let data_planes = "^(post_v1_(events|decisions|tasks_(heartbeat|complete)|credentials_renew)|put_v1_data_planes_id)$";
    fuzz(&tenant.admin, &["--exclude-operation-id-regex", data_planes]);
    // Claims were sent above, where they are validated and then refused. Here each could wait for 30 seconds.
    fuzz(&tenant.data_plane, &["--include-operation-id-regex", data_planes]);
    // Only routes that dial nothing, whatever they are sent.
    let operators = "^/v1/(plans|policies|definitions|billing|tenants($|/[^/]+($|/(credentials|plan$|suspension))))";
    fuzz(&serve.operator, &["--include-path-regex", operators]);
}
