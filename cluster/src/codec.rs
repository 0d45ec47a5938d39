//! Our scans and Ballista's own steps, as the bytes of a plan.

use std::fmt;
use std::sync::{Arc, LazyLock};

use afterimage_query::Service;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{Result, exec_err, not_impl_err};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::scan::SharedScan;
use crate::session;

/// The first byte of a step says whose it is.
const BALLISTAS: u8 = 0;
const OURS: u8 = 1;

pub struct Codec {
    ballistas: BallistaPhysicalExtensionCodec,
    /// Only an executor has one.
    service: Option<Service>,
}

impl Codec {
    pub fn new(service: Option<Service>) -> Self {
        Self { ballistas: BallistaPhysicalExtensionCodec::default(), service }
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(scan) = node.downcast_ref::<SharedScan>() {
            out.push(OURS);
            return scan.encode(out);
        }
        out.push(BALLISTAS);
        self.ballistas.try_encode(node, out, converter)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (bytes, inputs) {
            ([OURS, scan @ ..], [turns]) => Ok(Arc::new(SharedScan::decode(scan, turns, self.service.clone())?)),
            ([BALLISTAS, step @ ..], _) => self.ballistas.try_decode(step, inputs, context, converter),
            _ => exec_err!("the plan was not made by afterimage"),
        }
    }

    /// A function is sent by name. DataFusion may put one of its own into a plan, whose name the dialect has taken.
    fn try_encode_udf(&self, function: &ScalarUDF, _: &mut Vec<u8>) -> Result<()> {
        static SESSION: LazyLock<SessionState> = LazyLock::new(|| session::builder().build());
        match SESSION.scalar_functions().get(function.name()) {
            Some(known) if **known == *function => Ok(()),
            _ => not_impl_err!("executors do not have this {}", function.name()),
        }
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("afterimage")
    }
}
