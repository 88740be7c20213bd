//! What happens to a fleet with no commit to its class.

use super::Simulation;
use super::fleet::{Boot, Outage, PLACES};

impl Simulation {
    pub(super) fn happen(&mut self) {
        let what = match self.random.u8(0..20) {
            0..6 => return self.roll_on(),
            6..8 => return self.scale_up(),
            8..13 => return self.mend(),
            13 => {
                self.server.fleet.nodes.retain(|node| node.boot == Boot::Joined);
                "failed NodeClaims go"
            }
            14 => {
                self.server.fleet.releases += 1;
                "the AMIs move"
            }
            15 => {
                self.server.fleet.pool_edits += 1;
                "a NodePool is edited"
            }
            _ => return self.break_outside(),
        };
        self.count(what);
        self.scale_up();
    }

    pub(super) fn break_outside(&mut self) {
        let outages =
            [Outage::LaunchesRefused, Outage::NodesDoNotRegister, Outage::SubnetsUntagged, Outage::ClaimsUnreadable];
        self.server.fleet.outage = self.random.choice(outages);
        self.count("an outage outside");
        self.scale_up();
    }

    /// Karpenter replaces some nodes, or nearly all, with the operator looking on.
    pub(super) fn roll_on(&mut self) {
        let rounds = self.random.usize(1..8);
        self.checker.log(format!("{rounds} nodes are replaced"));
        (0..2).for_each(|_| self.rest_for(3));
        for place in PLACES.into_iter().cycle().skip(self.random.usize(..PLACES.len())).take(rounds) {
            self.server.replace(place);
            self.checker.note_nodes(&self.server, &self.git);
        }
        self.rest_for(3);
    }

    fn scale_up(&mut self) {
        let place = self.random.choice(PLACES).unwrap();
        self.checker.log(format!("{place:?} scales up, with {:?}", self.server.fleet.outage));
        self.server.fleet.nodes.drain(..self.server.fleet.nodes.len().saturating_sub(6));
        for _ in 0..3 {
            self.checker.note_nodes(&self.server, &self.git);
            self.server.launch(place);
        }
        self.rest_for(3);
    }

    pub(super) fn mend(&mut self) {
        self.checker.log("all is well outside");
        self.server.fleet.outage = None;
        self.server.fleet.pool_edits = self.server.fleet.pool_edits.next_multiple_of(2);
        self.server.tend();
    }
}
